//! What a user says: text, and perhaps images and documents beside it.

use std::{borrow::Cow, fmt, ops::Deref, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Text with its attachments. It dereferences to the text, and is cheap to clone.
///
/// Its JSON is a string, unless it has attachments.
///
/// ```
/// use depute_llm::{Attachment, Content};
///
/// let content = Content::from("What is wrong here?").with(Attachment::new("image/png", vec![137, 80, 78, 71]));
/// assert!(content.starts_with("What") && content.attachments().len() == 1);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content {
    text: Arc<str>,
    /// `None` for nearly every message, which then needs no second allocation.
    attachments: Option<Arc<Vec<Attachment>>>,
}

impl Content {
    /// Adds an attachment.
    #[must_use]
    pub fn with(mut self, attachment: Attachment) -> Self {
        Arc::make_mut(self.attachments.get_or_insert_default()).push(attachment);
        self
    }

    /// Replaces the text, and keeps the attachments.
    #[must_use]
    pub fn with_text(self, text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// The text, as it is shared.
    pub fn text(&self) -> &Arc<str> {
        &self.text
    }

    /// The attachments, in order.
    pub fn attachments(&self) -> &[Attachment] {
        self.attachments.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl Deref for Content {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Content {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl From<Arc<str>> for Content {
    fn from(text: Arc<str>) -> Self {
        Self { text, attachments: None }
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Arc::<str>::from(text).into()
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Content {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum ContentJson<'a> {
    Text(Cow<'a, str>),
    Attached { text: Cow<'a, str>, attachments: Cow<'a, [Attachment]> },
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = Cow::Borrowed(&*self.text);
        match self.attachments() {
            [] => ContentJson::Text(text).serialize(serializer),
            some => ContentJson::Attached { text, attachments: some.into() }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match ContentJson::deserialize(deserializer)? {
            ContentJson::Text(text) => Self::from(&*text),
            ContentJson::Attached { text, attachments } => {
                attachments.iter().cloned().fold(Self::from(&*text), Self::with)
            }
        })
    }
}

/// An image or a document. Clones share its bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Attachment {
    media_type: Arc<str>,
    hash: AttachmentHash,
    data: Bytes,
}

impl Attachment {
    /// An attachment of this media type, such as `image/png` or `application/pdf`. It hashes the bytes.
    pub fn new(media_type: &str, data: impl Into<Bytes>) -> Self {
        let data = data.into();
        let digits = depute_config::text::digest(&data);
        Self { media_type: media_type.into(), hash: AttachmentHash(digits.into()), data }
    }

    /// An attachment from bytes in Base64, or `None` if the text is not Base64.
    pub fn from_base64(media_type: &str, text: &str) -> Option<Self> {
        BASE64.decode(text).ok().map(|data| Self::new(media_type, data))
    }

    /// Stands for an attachment whose bytes a store keeps elsewhere. It has none until it is
    /// [`filled_from`](Self::filled_from) those.
    pub fn reference(media_type: &str, hash: AttachmentHash) -> Self {
        Self { media_type: media_type.into(), hash, data: Bytes::new() }
    }

    /// This attachment with the bytes of `stored`, or `None` if those have another hash.
    pub fn filled_from(&self, stored: &Self) -> Option<Self> {
        (self.hash == stored.hash).then(|| Self { data: stored.data.clone(), ..self.clone() })
    }

    /// Its media type.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The hash of its bytes, by which they are stored once.
    pub fn hash(&self) -> &AttachmentHash {
        &self.hash
    }

    /// Its bytes.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Its bytes in Base64, as model APIs take them.
    pub fn to_base64(&self) -> String {
        BASE64.encode(&self.data)
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attachment({}, {} bytes, {})", self.media_type, self.data.len(), self.hash.0)
    }
}

#[derive(Serialize, Deserialize)]
struct AttachmentJson {
    media_type: Arc<str>,
    base64: String,
}

impl Serialize for Attachment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        AttachmentJson { media_type: self.media_type.clone(), base64: self.to_base64() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Attachment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let AttachmentJson { media_type, base64 } = AttachmentJson::deserialize(deserializer)?;
        Self::from_base64(&media_type, &base64).ok_or_else(|| serde::de::Error::custom("an attachment is not Base64"))
    }
}

/// The SHA-256 of an attachment's bytes, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttachmentHash(Arc<str>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_is_a_json_string_and_attachments_come_back_whole() {
        assert_eq!(serde_json::to_string(&Content::from("hi")).unwrap(), r#""hi""#);
        let content = Content::from("see").with(Attachment::new("image/png", vec![0, 255, 7]));
        assert_eq!(serde_json::from_str::<Content>(&serde_json::to_string(&content).unwrap()).unwrap(), content);
    }
}
