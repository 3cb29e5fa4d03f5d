//! Shows the warnings that Depute's crates log, such as an option that a model refused.

use std::fmt::{Debug, Write};

use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, registry::LookupSpan};

use crate::output::tell;

struct Warnings;

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, "; {name}: {value:?}"),
            };
        });
        tell(format_args!("warning: {line}"));
    }
}

/// It enables no span, so it costs nothing until there is a warning.
pub(crate) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Warnings.with_filter(Targets::new().with_target("depute", Level::WARN))
}
