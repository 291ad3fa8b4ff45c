//! What marks a process as one of this launch: the run id and the token.

use std::io;
use std::process::Command;

const RUN_ID: &str = "OARLOCK_RUN_ID";
const TOKEN: &str = "OARLOCK_TOKEN";
const IS_MADE_UP: &str = "OARLOCK_TOKEN_IS_MADE_UP";

/// The job's token, unless the launcher made it up, and so no user could give it.
pub fn users_token() -> Option<String> {
    oarlock_rolemaker::token().filter(|_| std::env::var_os(IS_MADE_UP).is_none())
}

/// Has no `Debug`, so that the token cannot be printed by accident.
pub(crate) struct Identity {
    run_id: u64,
    /// `None` when the processes inherit the user's own, or its absence.
    token: Option<String>,
}

impl Identity {
    /// A job that other machines share gets no token made up, since theirs would differ.
    pub fn draw(is_whole_job: bool) -> io::Result<Identity> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let needs_token = is_whole_job && oarlock_rolemaker::token().is_none();
        let token = needs_token.then(|| secret.map(|byte| format!("{byte:02x}")).concat());
        Ok(Identity { run_id: getrandom::u64().map_err(io::Error::other)?.max(1), token })
    }

    pub fn set_variables(&self, command: &mut Command) {
        // A scheduler that may run the launcher again names the run itself.
        if std::env::var_os(RUN_ID).is_none_or(|id| id.is_empty()) {
            command.env(RUN_ID, self.run_id.to_string());
        }
        if let Some(token) = &self.token {
            command.env(TOKEN, token).env(IS_MADE_UP, "1");
        }
    }
}
