//! What marks a process as one of this launch: the run id and the token.

use std::process::Command;
use std::{env, io};

const RUN_ID: &str = "OARLOCK_RUN_ID";
const TOKEN: &str = "OARLOCK_TOKEN";

/// Has no `Debug`, so that the token cannot be printed by accident.
pub(crate) struct Identity {
    run_id: u64,
    /// `None` when the processes inherit the user's own.
    token: Option<String>,
}

impl Identity {
    pub fn draw() -> io::Result<Identity> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let needs_token = env::var_os(TOKEN).is_none_or(|token| token.is_empty());
        let token = needs_token.then(|| secret.map(|byte| format!("{byte:02x}")).concat());
        Ok(Identity { run_id: getrandom::u64().map_err(io::Error::other)?.max(1), token })
    }

    pub fn set_variables(&self, command: &mut Command) {
        command.env(RUN_ID, self.run_id.to_string());
        if let Some(token) = &self.token {
            command.env(TOKEN, token);
        }
    }
}
