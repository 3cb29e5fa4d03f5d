//! Sends Depute's spans and metrics to an OpenTelemetry collector, if the environment names one.

use std::{env, error::Error};

use depute::turn::spans::{HISTOGRAMS, METRICS_TARGET};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::{
    Resource,
    metrics::{Aggregation, Instrument, SdkMeterProvider, Stream},
    trace::SdkTracerProvider,
};
use tracing_opentelemetry::MetricsLayer;
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt};

use crate::{output::tell, warnings};

type BoxError = Box<dyn Error>;

/// The export under way. Dropping it sends what is left, and waits for the collector.
pub(crate) struct Export {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
}

impl Export {
    /// Without an endpoint it installs nothing. An error is only a warning: telemetry never stops the work.
    pub(crate) fn start() -> Option<Self> {
        if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return None;
        }
        let export = Self { traces: start_signal("traces", traces), metrics: start_signal("metrics", metrics) };
        if export.traces.is_none() && export.metrics.is_none() {
            return None;
        }
        if let Err(error) = export.install() {
            tell(format_args!("warning: nothing is exported: {error}"));
            return None;
        }
        Some(export)
    }

    fn install(&self) -> Result<(), BoxError> {
        let spans = self.traces.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("depute"));
            let layer = layer.with_location(false).with_threads(false).with_target(false);
            layer.with_tracked_inactivity(false)
        });
        let measurements = self.metrics.clone().map(MetricsLayer::new);
        // Other crates trace whole protocol messages, prompts included.
        let own_spans = filter_fn(|it| it.is_span() && it.target().starts_with("depute"));
        let layers = tracing_subscriber::registry()
            .with(spans.with_filter(own_spans))
            .with(measurements.with_filter(filter_fn(|it| it.target() == METRICS_TARGET)))
            .with(warnings::layer());
        Ok(tracing::subscriber::set_global_default(layers)?)
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.traces.as_ref().map(|traces| traces.force_flush().and(traces.shutdown())) {
            tell(format_args!("warning: the last traces were not exported: {error}"));
        }
        if let Some(Err(error)) = self.metrics.as_ref().map(SdkMeterProvider::shutdown) {
            tell(format_args!("warning: the last metrics were not exported: {error}"));
        }
    }
}

/// Builds the provider of one signal, if the environment names a collector for it.
fn start_signal<T>(signal: &str, build: fn(Resource) -> Result<T, BoxError>) -> Option<T> {
    let upper = signal.to_uppercase();
    let setting = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_{upper}_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    setting("ENDPOINT")?;
    if variable(&format!("OTEL_{upper}_EXPORTER")).is_some_and(|exporter| exporter == "none") {
        return None;
    }
    // The exporter's HTTP client takes the process's default, and any that is there already will do.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is what the providers use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let service = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "depute".into());
    let built = match setting("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        Some(protocol) => Err(format!("the protocol must be `http/protobuf`, not `{protocol}`").into()),
        None => build(Resource::builder().with_service_name(service).build()),
    };
    built.inspect_err(|error| tell(format_args!("warning: no {signal} are exported: {error}"))).ok()
}

fn traces(resource: Resource) -> Result<SdkTracerProvider, BoxError> {
    let exporter = SpanExporter::builder().with_http().build()?;
    Ok(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build())
}

fn metrics(resource: Resource) -> Result<SdkMeterProvider, BoxError> {
    let exporter = MetricExporter::builder().with_http().build()?;
    Ok(SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter).with_view(view).build())
}

/// Gives a histogram the unit and the buckets that the conventions prescribe.
fn view(instrument: &Instrument) -> Option<Stream> {
    let histogram = HISTOGRAMS.iter().find(|histogram| histogram.name == instrument.name())?;
    let buckets =
        Aggregation::ExplicitBucketHistogram { boundaries: histogram.boundaries.into(), record_min_max: true };
    let stream = Stream::builder().with_unit(histogram.unit).with_description(histogram.description);
    stream.with_aggregation(buckets).build().ok()
}

/// OpenTelemetry counts an empty variable as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
