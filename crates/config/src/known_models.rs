//! The bundled prices and limits of well-known models.

use crate::ModelInfo;

/// The day on which the bundled figures were current.
pub const KNOWN_MODELS_DATE: &str = "";

impl ModelInfo {
    /// The bundled facts about a model, by the id that its API takes. All are `None` for an unknown model.
    pub fn bundled(_model: &str) -> Self {
        Self::default()
    }
}
