//! Google's default credentials, found on first use and refreshed as they expire.

use std::{path::PathBuf, sync::Arc, time::Duration};

use depute_llm::{LlmError, LlmErrorKind};
use gcp_auth::{CustomServiceAccount, TokenProvider};
use tokio::{sync::OnceCell, time::timeout};

use super::{Credentials, KeyHeader};
use crate::wire::vertex_scope;

const SCOPES: &[&str] = &["https://www.googleapis.com/auth/cloud-platform"];
const PATIENCE: Duration = Duration::from_secs(60);

/// The source of a Vertex AI provider's tokens.
pub(crate) struct Google {
    /// What `GOOGLE_APPLICATION_CREDENTIALS` names. With it, no other source is tried.
    file: Option<PathBuf>,
    project: Option<String>,
    location: String,
    source: OnceCell<Arc<dyn TokenProvider>>,
}

impl Google {
    pub(crate) fn new(file: Option<PathBuf>, project: Option<String>, location: String) -> Self {
        Self { file, project, location, source: OnceCell::new() }
    }

    pub(super) async fn credentials(&self) -> Result<Credentials, LlmError> {
        let late = |_| LlmError::new(LlmErrorKind::Transient, "Google's credentials did not arrive within a minute");
        timeout(PATIENCE, self.fetch()).await.map_err(late)?
    }

    async fn fetch(&self) -> Result<Credentials, LlmError> {
        let failed = |kind, advice| move |error| LlmError::new(kind, format!("{advice}: {error}"));
        let advice = "no Google credentials; set GOOGLE_APPLICATION_CREDENTIALS to a service account's key file, \
                      or run `gcloud auth application-default login`";
        let source =
            self.source.get_or_try_init(|| self.find()).await.map_err(failed(LlmErrorKind::Permanent, advice))?;
        let project = match &self.project {
            Some(project) => project.as_str().into(),
            None => {
                source.project_id().await.map_err(failed(LlmErrorKind::Permanent, "set the provider's `project`"))?
            }
        };
        let token = source.token(SCOPES).await.map_err(failed(LlmErrorKind::Transient, "Google gave no token"))?;
        Credentials::new(KeyHeader::Bearer, token.as_str().into(), vertex_scope(&project, &self.location))
            .ok_or_else(|| LlmError::new(LlmErrorKind::Permanent, "Google's token is not plain text"))
    }

    async fn find(&self) -> Result<Arc<dyn TokenProvider>, gcp_auth::Error> {
        match &self.file {
            Some(file) => Ok(Arc::new(CustomServiceAccount::from_file(file)?)),
            None => gcp_auth::provider().await,
        }
    }
}
