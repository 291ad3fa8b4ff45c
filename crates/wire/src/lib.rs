//! Oarlock's protocol, tensor codec and transports.
