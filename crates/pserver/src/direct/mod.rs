//! Serves direct clients, which define their own tables and compute their own gradients.
//!
//! They have no program, lanes or coordinator. The rest of the server is the same as in a job.

mod files;
mod requests;
mod rounds;
mod tables;

pub(crate) use self::requests::DirectService;
