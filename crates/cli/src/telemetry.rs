//! Sends Depute's spans to an OpenTelemetry collector, if the environment names one.

use std::{env, error::Error};

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_PROTOCOL, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT,
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, SpanExporter,
};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt};

use crate::{output::tell, warnings};

/// The export under way. Dropping it sends the spans that have ended, and waits for the collector.
pub(crate) struct Export(SdkTracerProvider);

impl Export {
    /// Without an endpoint it installs nothing. A fault is a warning: tracing never stops the work.
    pub(crate) fn start() -> Option<Self> {
        variable(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT).or_else(|| variable(OTEL_EXPORTER_OTLP_ENDPOINT))?;
        if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return None;
        }
        install().map(Self).inspect_err(|error| tell(format_args!("warning: no traces are exported: {error}"))).ok()
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Err(error) = self.0.force_flush().and(self.0.shutdown()) {
            tell(format_args!("warning: the last traces were not exported: {error}"));
        }
    }
}

fn install() -> Result<SdkTracerProvider, Box<dyn Error>> {
    let protocol = variable(OTEL_EXPORTER_OTLP_TRACES_PROTOCOL).or_else(|| variable(OTEL_EXPORTER_OTLP_PROTOCOL));
    if let Some(protocol) = protocol.filter(|protocol| protocol != "http/protobuf") {
        return Err(format!("the protocol must be `http/protobuf`, not `{protocol}`").into());
    }
    // The exporter's HTTP client takes the process's default, and any that is there already will do.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is what the providers use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let exporter = SpanExporter::builder().with_http().build()?;
    let service = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "depute".into());
    let resource = Resource::builder().with_service_name(service).build();
    let provider = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();

    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("depute"));
    let layer = layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
    // Other crates trace whole protocol messages, prompts included.
    let own_spans = filter_fn(|it| it.is_span() && it.target().starts_with("depute"));
    let layers = tracing_subscriber::registry().with(layer.with_filter(own_spans)).with(warnings::layer());
    tracing::subscriber::set_global_default(layers)?;
    Ok(provider)
}

/// OpenTelemetry counts an empty variable as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
