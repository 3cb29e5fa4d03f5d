//! Reads a successful response into a reply, and notes what it costs as it arrives.

use depute_config::duration;
use depute_llm::{LlmError, Reply, Request};
use tokio::time::Instant;

use super::ollama;
use crate::{
    failure::{Complaint, ErrorWording, Fault, has_lost_the_model},
    pricing::Pricing,
    reader::{Framing, Reader},
    reasoning::{Reasoning, may_begin_in_reasoning, may_reason_unseen},
    transport::Response,
    wire::{AdaptedRequest, Wire},
};

/// For how many idle timeouts a server may send only keep-alives. A model that thinks in secret looks the same.
const PATIENCE_WITH_PINGS: u32 = 6;

/// `may_truncate` says that the server is known to drop the start of a conversation without a word.
pub(super) async fn reply(
    mut response: Response,
    wire: &dyn Wire,
    adapted: AdaptedRequest<'_>,
    wording: ErrorWording<'_>,
    pricing: &Pricing,
    may_truncate: bool,
) -> Result<Reply, LlmError> {
    let framing = if response.has_type("application/json") {
        Framing::whole()
    } else if response.has_type("application/x-ndjson") {
        Framing::lines()
    } else {
        Framing::events()
    };
    let request = adapted.request;
    let mut reader = Reader::new(wire.decoder(adapted), framing);
    let pumped = pump(&mut response, &mut reader, request).await;
    reader.note(request.tally);
    if let Some(rate) = pricing.note_served(request.model, reader.service()) {
        request.tally.note_rate(rate);
    }
    if let Err(fault) = pumped {
        if matches!(&fault, Fault::Reported(body) if !has_lost_the_model(&Complaint::new(200, body))) {
            request.tally.note_ended_by_vendor();
        }
        return Err(wording.fault(fault).accepted(reader.final_usage()));
    }
    response.release().await;
    if !may_reason_unseen(request, reader.reasoning()) {
        request.tally.note_all_output();
    }
    if may_truncate || reader.is_from_ollama() {
        ollama::check_whole(request, reader.final_usage(), wording)?;
    }
    let has_reasoning_apart = reader.reasoning() != Reasoning::Absent;
    let is_opened_by_template = || !has_reasoning_apart && may_begin_in_reasoning(request);
    Ok(reader.into_reply(is_opened_by_template, |text| show(request, text)))
}

async fn pump(response: &mut Response, reader: &mut Reader, request: &Request<'_>) -> Result<(), Fault> {
    let patience = response.idle_timeout().saturating_mul(PATIENCE_WITH_PINGS);
    let mut last_output = Instant::now();
    loop {
        let bytes = match response.read().await {
            Ok(Some(bytes)) => bytes,
            Ok(None) => break,
            Err(why) => return reader.end_untidily(why),
        };
        let before = reader.output_bytes();
        reader.feed(&bytes)?;
        if reader.is_closed() {
            break;
        }
        reader.note(request.tally);
        show(request, reader.fresh_text());
        if reader.output_bytes() > before {
            last_output = Instant::now();
        } else if last_output.elapsed() > patience {
            let length = duration::format(patience);
            return reader.end_untidily(format!("it sent only keep-alives for {length} (six times `idle_timeout`)"));
        }
    }
    reader.end()
}

fn show(request: &Request<'_>, text: &str) {
    if let Some(on_text) = request.on_text.filter(|_| !text.is_empty()) {
        on_text(text);
    }
}
