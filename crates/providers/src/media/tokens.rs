//! The input tokens of an image or a PDF, by the rules in each vendor's guides to vision and to documents.

use std::collections::HashMap;

use depute_llm::{Attachment, AttachmentHash};
use parking_lot::Mutex;

use super::Media;

/// What stands around an attachment, or the note that takes its place.
const FRAMING: u64 = 40;
/// Anthropic and OpenAI read a page twice: its text, which Anthropic puts at up to 3,000 tokens, and its picture.
const TEXT_AND_PICTURE: u64 = 3_000 + 1_600;
/// A full page of prose. Most pages have less, and a server that finds more says so at no cost.
const USUAL_PAGE_TEXT: u64 = 500;
/// For a PDF whose pages cannot be counted.
const USUAL_PAGE_BYTES: u64 = 100_000;
/// The pixels at which a page is taken to be pictured.
const USUAL_PAGE: (u64, u64) = (950, 1_230);
/// How many documents' lengths are remembered.
const MAX_DOCUMENTS: usize = 1024;

/// How a model counts an image.
#[derive(Clone, Copy)]
enum Rule {
    /// Squares of `side` pixels, at most `most` of them, each counted as `percent` of a token.
    Patches {
        side: u64,
        most: u64,
        percent: u64,
    },
    /// OpenAI's tiles of 512 pixels, after scaling.
    Tiles {
        base: u64,
        each: u64,
    },
    /// Gemini's crops of 258 tokens.
    Crops,
    Fixed(u64),
}

const OLDER_CLAUDE: Rule = Rule::Patches { side: 28, most: 1_568, percent: 105 };
const OLDER_GPT: Rule = Rule::Tiles { base: 85, each: 170 };
/// At the rate of the `mini` models, which is above the others'.
const NEWER_GPT: Rule = Rule::Patches { side: 32, most: 2_500, percent: 162 };

/// A part of a model's id, its rule for images, and the tokens of a PDF's page. The first row that fits counts.
const MODELS: &[(&str, Rule, u64)] = &[
    ("claude-3", OLDER_CLAUDE, TEXT_AND_PICTURE),
    ("claude-haiku-4", OLDER_CLAUDE, TEXT_AND_PICTURE),
    ("claude-sonnet-4", OLDER_CLAUDE, TEXT_AND_PICTURE),
    ("claude", Rule::Patches { side: 28, most: 4_784, percent: 105 }, TEXT_AND_PICTURE),
    ("gemini-1", Rule::Crops, 258),
    ("gemini-2", Rule::Crops, 258),
    ("gemini", Rule::Fixed(1_120), 560),
    // Requests ask for `high` detail, without which the newest models count every pixel.
    ("gpt-4o-mini", Rule::Tiles { base: 2_833, each: 5_667 }, 3_000 + 2_833 + 6 * 5_667),
    ("gpt-4.1-mini", Rule::Patches { side: 32, most: 1_536, percent: 162 }, TEXT_AND_PICTURE),
    ("gpt-4.1-nano", Rule::Patches { side: 32, most: 1_536, percent: 246 }, TEXT_AND_PICTURE),
    ("gpt-4", OLDER_GPT, TEXT_AND_PICTURE),
    ("o4-mini", Rule::Patches { side: 32, most: 1_536, percent: 172 }, TEXT_AND_PICTURE),
    ("gpt-5-mini", Rule::Patches { side: 32, most: 1_536, percent: 162 }, TEXT_AND_PICTURE),
    ("gpt-5-nano", Rule::Patches { side: 32, most: 1_536, percent: 246 }, TEXT_AND_PICTURE),
    ("gpt-5.4-nano", Rule::Patches { side: 32, most: 1_536, percent: 246 }, TEXT_AND_PICTURE),
    ("gpt-5.1", OLDER_GPT, TEXT_AND_PICTURE),
    ("gpt-5.", NEWER_GPT, TEXT_AND_PICTURE),
    ("gpt-5", OLDER_GPT, TEXT_AND_PICTURE),
    ("gpt-", NEWER_GPT, TEXT_AND_PICTURE),
];

/// For any other model: Qwen-VL's rule, which allows the most among open models. Many count a small image as a
/// large one, hence the least.
const OTHER: Rule = Rule::Patches { side: 28, most: 16_384, percent: 100 };
const LEAST_FOR_OTHER: u64 = 1_024;

/// Counts attachments. It is asked before every request, so it opens each PDF only once.
#[derive(Default)]
pub(crate) struct TokenCounter {
    pages: Mutex<HashMap<AttachmentHash, Option<u64>>>,
}

impl TokenCounter {
    /// The most that `model` counts for `attachment`.
    pub(crate) fn at_most(&self, model: &str, attachment: &Attachment) -> u64 {
        let known = rules_of(model);
        let (rule, page) = known.unwrap_or((OTHER, TEXT_AND_PICTURE));
        let own = match Media::of(attachment) {
            Some(Media::Image) => {
                let (width, height) = dimensions(attachment);
                let tokens = rule.tokens(width, height);
                if known.is_some() { tokens } else { tokens.max(LEAST_FOR_OTHER) }
            }
            Some(Media::Pdf) => self.pages(attachment).map_or(attachment.data().len() as u64, |pages| pages * page),
            None => 0,
        };
        own + FRAMING
    }

    /// What `model` probably counts for `attachment`.
    pub(crate) fn likely(&self, model: &str, attachment: &Attachment) -> u64 {
        let usual = match (Media::of(attachment), rules_of(model)) {
            (Some(Media::Pdf), rules) => {
                let bytes = attachment.data().len() as u64;
                let pages = self.pages(attachment).unwrap_or(bytes.div_ceil(USUAL_PAGE_BYTES));
                // Text takes about as many bytes in the file as it has characters.
                let text = (bytes / 4).min(pages * USUAL_PAGE_TEXT);
                let picture = rules.map_or(0, |(rule, page)| rule.tokens(USUAL_PAGE.0, USUAL_PAGE.1).min(page));
                text + pages * picture
            }
            (_, None) => LEAST_FOR_OTHER,
            (_, Some(_)) => return self.at_most(model, attachment),
        };
        (usual + FRAMING).min(self.at_most(model, attachment))
    }

    fn pages(&self, pdf: &Attachment) -> Option<u64> {
        if let Some(&pages) = self.pages.lock().get(pdf.hash()) {
            return pages;
        }
        let pages = hayro_syntax::Pdf::new(pdf.data().to_vec()).ok().map(|pdf| pdf.pages().len() as u64);
        let mut known = self.pages.lock();
        if known.len() >= MAX_DOCUMENTS {
            known.clear();
        }
        *known.entry(pdf.hash().clone()).or_insert(pages.filter(|&pages| pages > 0))
    }
}

/// The model's rule for images, and the most that it counts for a page.
fn rules_of(model: &str) -> Option<(Rule, u64)> {
    MODELS.iter().find(|(part, ..)| model.contains(part)).map(|&(_, rule, page)| (rule, page))
}

/// An image that cannot be measured is taken for a very large one.
fn dimensions(image: &Attachment) -> (u64, u64) {
    let side = |pixels: usize| (pixels as u64).clamp(1, 1 << 20);
    imagesize::blob_size(image.data()).map_or((8_000, 3_000), |size| (side(size.width), side(size.height)))
}

impl Rule {
    fn tokens(self, width: u64, height: u64) -> u64 {
        let short = width.min(height);
        let long = width.max(height);
        let squares = |side: u64| short.div_ceil(side) * long.div_ceil(side);
        match self {
            Self::Patches { side, most, percent } => (squares(side).min(most) * percent).div_ceil(100),
            Self::Tiles { base, each } => {
                // It is shrunk until its long side is at most 2,048 pixels and its short side at most 768.
                let scale = (2048.0 / long as f64).min(768.0 / short as f64).min(1.0);
                let tiles = |pixels: u64| ((pixels as f64 * scale) as u64).div_ceil(512).max(1);
                base + each * tiles(short) * tiles(long)
            }
            Self::Crops if long <= 384 => 258,
            Self::Crops => 258 * squares((short * 2 / 3).clamp(256, 768)),
            Self::Fixed(tokens) => tokens,
        }
    }
}
