//! What a provider charges where that is not the vendor's list price: in a cloud's region, or in a tier of service.

use std::{collections::HashMap, sync::Arc};

use depute_config::ModelInfo;
use depute_http::reqwest::header::HeaderMap;
use depute_llm::{ModelRef, Rate};
use parking_lot::Mutex;
use serde_json::{Map, Value};

/// What Vertex AI charges outside `global`, for Claude and for Gemini's released models from version 3.
const REGIONAL_PERCENT: u64 = 110;
/// The header with which a request to Vertex AI chooses its tier.
const VERTEX_TIER: &str = "x-vertex-ai-llm-shared-request-type";

/// The tiers and speeds by name. Their rates differ by model; these span the ones in litellm's
/// `model_prices_and_context_window.json`. Capacity that was bought in advance counts at the list price.
const TIERS: &[(&[&str], Rate)] = &[
    (&["default", "standard", "standard_only", "on_demand"], Rate::LISTED),
    (&["scale", "reserved", "provisioned", "provisioned_throughput"], Rate::LISTED),
    (&["flex", "on_demand_flex", "batch"], rate(50, 100)),
    (&["priority", "on_demand_priority"], rate(200, 250)),
    (&["fast"], rate(200, 600)),
    (&["ultrafast"], rate(600, 600)),
];
/// A tier that is newer than the table may be as dear as any in it.
const UNKNOWN_TIER: Rate = rate(100, 600);
/// What Anthropic charges for keeping a request in the United States.
const IN_ONE_COUNTRY: Rate = rate(110, 110);

const fn rate(likely_percent: u64, highest_percent: u64) -> Rate {
    Rate { likely_percent, highest_percent }
}

/// The terms of service that a request asks for, or that a reply names. Their rates multiply.
#[derive(Clone, Copy, Default)]
pub(crate) struct Service {
    tier: Option<Rate>,
    speed: Option<Rate>,
    country: Option<Rate>,
}

impl Service {
    /// Takes the name of a tier.
    pub(crate) fn read_tier(&mut self, name: &str) {
        self.tier = tier_named(name).or(self.tier);
    }

    /// Takes what a request's body or a reply's usage says.
    pub(crate) fn read(&mut self, fields: &Value) {
        let text = |key: &str| fields[key].as_str().unwrap_or_default();
        self.read_tier(text("service_tier"));
        self.read_tier(text("serviceTier"));
        self.speed = tier_named(text("speed")).or(self.speed);
        match text("inference_geo") {
            "" => {}
            "us" => self.country = Some(IN_ONE_COUNTRY),
            _ => self.country = Some(Rate::LISTED),
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            tier: self.tier.or(other.tier),
            speed: self.speed.or(other.speed),
            country: self.country.or(other.country),
        }
    }

    fn rate(self) -> Rate {
        let times = |a: Rate, b: Rate| {
            rate(a.likely_percent * b.likely_percent / 100, a.highest_percent * b.highest_percent / 100)
        };
        [self.tier, self.speed, self.country].into_iter().flatten().fold(Rate::LISTED, times)
    }
}

/// `None` for a name that leaves the tier open.
fn tier_named(name: &str) -> Option<Rate> {
    let is = |other: &&str| other.eq_ignore_ascii_case(name);
    if ["", "auto", "unspecified", "service_tier_unspecified", "traffic_type_unspecified"].iter().any(is) {
        return None;
    }
    Some(TIERS.iter().find(|(names, _)| names.iter().any(is)).map_or(UNKNOWN_TIER, |&(_, rate)| rate))
}

/// The prices at one provider.
pub(crate) struct Pricing {
    /// Its name in the bundled table.
    seller: String,
    /// Whether it is Vertex AI outside `global`.
    is_regional: bool,
    asked: Service,
    /// How each model's last request was served. An account can have a dearer tier as its default.
    served: Mutex<HashMap<Arc<str>, Service>>,
}

impl Pricing {
    /// `headers` and `body` are what the settings add to each request.
    pub(crate) fn new(seller: String, is_regional: bool, headers: &HeaderMap, body: &Map<String, Value>) -> Self {
        let mut asked = Service::default();
        asked.read(&Value::Object(body.clone()));
        if let Some(tier) = headers.get(VERTEX_TIER) {
            asked.read_tier(&String::from_utf8_lossy(tier.as_bytes()));
        }
        Self { seller, is_regional, asked, served: Mutex::default() }
    }

    pub(crate) fn model_info(&self, model: &str) -> ModelInfo {
        let info = ModelInfo::bundled_at(&self.seller, model);
        let has_one_price = model.starts_with("gemini-2") || model.contains("-preview");
        let percent = if self.is_regional && !has_one_price { REGIONAL_PERCENT } else { 100 };
        ModelInfo { price: info.price.map(|price| price.percent(percent)), ..info }
    }

    /// The rate to expect: what is asked for, or what was last served if that is dearer.
    pub(crate) fn rate(&self, model: &ModelRef) -> Rate {
        let asked = self.asked.rate();
        let last = self.served.lock().get(&model.model).map(|served| served.or(self.asked).rate());
        match last {
            Some(last) if last.highest_percent > asked.highest_percent => last,
            _ => asked,
        }
    }

    /// Takes what a reply said of its service, and gives its rate. `None` if it said nothing.
    pub(crate) fn note_served(&self, model: &ModelRef, served: Service) -> Option<Rate> {
        if served.tier.is_none() && served.speed.is_none() && served.country.is_none() {
            return None;
        }
        self.served.lock().insert(model.model.clone(), served);
        Some(served.or(self.asked).rate())
    }
}
