//! Oarlock's role maker, HTTP KV server and collectives.
