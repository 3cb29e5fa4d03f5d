//! A host's own tool, from an async function with typed arguments.

use std::{error::Error, fmt, marker::PhantomData, sync::Arc};

use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolSpec, async_trait};
use depute_subagent::hook::Caller;
use futures_util::FutureExt;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// What a tool's function fails with. `?` makes one of any error, and `into` of any text. The model is told its
/// message, and those of its sources.
pub type ToolError = Box<dyn Error + Send + Sync>;

/// A tool to give to [`HostBuilder::tool`](crate::HostBuilder::tool).
///
/// ```
/// use std::{collections::HashMap, sync::Arc};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Lookup {
///     /// The ticket's number, such as "#7".
///     ticket: String,
/// }
///
/// let titles = Arc::new(HashMap::from([(7, "The export loses its last row")]));
/// let tool = depute::Tool::from_fn("ticket", "Gives a ticket's title.", async move |call: Lookup, _caller| {
///     let number: u32 = call.ticket.trim_start_matches('#').parse()?;
///     let title = titles.get(&number).ok_or("There is no such ticket.")?;
///     Ok(serde_json::json!({"number": number, "title": title}))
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
    /// error, as does an `Err`. A string that it returns is the result as it stands, and anything else is given as JSON.
    ///
    /// Each call gets a clone of `function`, so let that capture a pool or an `Arc`. If the calling agent is cancelled,
    /// the future is dropped.
    pub fn from_fn<A, T, F, Fut>(name: &str, description: &str, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        T: Serialize,
        F: FnOnce(A, Caller) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, ToolError>> + Send,
    {
        let schema = schema_of::<A>();
        // Models always send an object, also to a function that takes `()`.
        let takes_nothing = schema["type"] == "null";
        let schema = if takes_nothing { serde_json::json!({"type": "object", "properties": {}}) } else { schema };
        let executor = Function { function, takes_nothing, arguments: PhantomData };
        Self::from_executor(ToolSpec::new(name, description, &schema), Arc::new(executor))
    }

    /// As [`from_fn`](Self::from_fn), for a function that needs no [`Caller`], and whose result and error are text.
    pub fn new<A, F, Fut>(name: &str, description: &str, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, String>> + Send,
    {
        let function = Arc::new(function);
        Self::from_fn(name, description, move |arguments, _| function(arguments).map(|result| Ok(result?)))
    }

    /// A tool that needs more, such as to give an image or to say which files it changed.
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
    takes_nothing: bool,
    arguments: PhantomData<fn(A)>,
}

impl<F, A: DeserializeOwned> Function<F, A> {
    fn arguments_of(&self, call: &ToolCall) -> Result<A, String> {
        if self.takes_nothing { A::deserialize(Value::Null).map_err(|error| error.to_string()) } else { call.parse() }
    }
}

#[async_trait]
impl<A, T, F, Fut> ToolExecutor for Function<F, A>
where
    A: DeserializeOwned,
    T: Serialize,
    F: FnOnce(A, Caller) -> Fut + Clone + Send + Sync,
    Fut: Future<Output = Result<T, ToolError>> + Send,
{
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput {
        let Some(caller) = Caller::of(context) else { return ToolOutput::error("This tool works only within a run.") };
        let running = match self.arguments_of(call) {
            Ok(arguments) => self.function.clone()(arguments, caller.clone()),
            Err(why) => return ToolOutput::error(why),
        };
        let text = running.await.and_then(|value| text_of(&value));
        text.map_err(|error| with_sources(&*error)).into()
    }
}

fn text_of(value: &impl Serialize) -> Result<String, ToolError> {
    let json = serde_json::to_string(value)?;
    Ok(match json.as_str() {
        // The value is `()`, and a model would take "null" for a failure.
        "null" if size_of_val(value) == 0 => "Done.".into(),
        text if text.starts_with('"') => serde_json::from_str(text)?,
        _ => json,
    })
}

fn with_sources(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The JSON Schema of `T`, in the draft that every vendor reads, and with no references unless `T` contains itself.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft07();
    settings.meta_schema = None;
    settings.inline_subschemas = true;
    settings.into_generator().into_root_schema_for::<T>().into()
}
