//! Which content of a workspace's settings file the user has accepted.

use std::{fs, path::PathBuf};

use sha2::{Digest, Sha256};

use crate::{ConfigError, Paths};

impl Paths {
    /// Accepts `content` as the workspace's settings file, in place of whatever was accepted before.
    ///
    /// It takes the text that the user saw, so that a file changed in the meantime stays untrusted.
    pub fn trust(&self, content: &str) -> Result<(), ConfigError> {
        let folder = self.create_home()?.join("trusted");
        fs::create_dir_all(&folder).map_err(ConfigError::io(folder))?;
        fs::write(self.trust_file(), digest(content)).map_err(ConfigError::io(self.trust_file()))
    }

    pub(crate) fn trusts(&self, content: &str) -> bool {
        fs::read_to_string(self.trust_file()).is_ok_and(|accepted| accepted == digest(content))
    }

    fn trust_file(&self) -> PathBuf {
        self.home.join("trusted").join(digest(self.workspace.as_os_str().as_encoded_bytes()))
    }
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
