//! A host's own tool, from an async function with typed arguments.

use std::{fmt, marker::PhantomData, sync::Arc};

use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolSpec, async_trait};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;

/// A tool to give to [`HostBuilder::tool`](crate::HostBuilder::tool).
///
/// ```
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Lookup {
///     /// The ticket's number.
///     ticket: u32,
/// }
///
/// let tool = depute::Tool::new("ticket_title", "Gives a ticket's title.", async |call: Lookup| match call.ticket {
///     7 => Ok("The export loses its last row".to_owned()),
///     other => Err(format!("There is no ticket {other}.")),
/// })
/// .read_only();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool {
    pub(crate) spec: ToolSpec,
    pub(crate) executor: Arc<dyn ToolExecutor>,
}

impl Tool {
    /// A tool with side effects. Its schema comes from `A`, and arguments that do not fit go back to the model as an
    /// error, as does an `Err`. If the calling agent is cancelled, the future is dropped.
    pub fn new<A, F, Fut>(name: &str, description: &str, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, String>> + Send,
    {
        let settings = SchemaSettings::draft07().with(|it| (it.meta_schema, it.inline_subschemas) = (None, true));
        let schema = settings.into_generator().into_root_schema_for::<A>();
        let executor = Function { function, arguments: PhantomData };
        Self::from_executor(ToolSpec::new(name, description, schema.as_value()), Arc::new(executor))
    }

    /// A tool that needs more than its arguments, such as the calling agent's folder.
    pub fn from_executor(spec: ToolSpec, executor: Arc<dyn ToolExecutor>) -> Self {
        Self { spec, executor }
    }

    /// Marks it as free of side effects: it may run beside other reads, and under `plan`.
    pub fn read_only(self) -> Self {
        Self { spec: self.spec.read_only(), ..self }
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.spec.name()).finish()
    }
}

struct Function<F, A> {
    function: F,
    arguments: PhantomData<fn(A)>,
}

#[async_trait]
impl<A, F, Fut> ToolExecutor for Function<F, A>
where
    A: DeserializeOwned,
    F: Fn(A) -> Fut + Send + Sync,
    Fut: Future<Output = Result<String, String>> + Send,
{
    async fn execute(&self, call: &ToolCall, _: &ToolContext) -> ToolOutput {
        let running = match call.parse() {
            Ok(arguments) => (self.function)(arguments),
            Err(why) => return ToolOutput::error(why),
        };
        running.await.into()
    }
}
