//! What an agent is asked to be: its descriptor, its tuning and its targets, made ready for requests.

use std::sync::{Arc, OnceLock};

use depute_llm::{Preamble, Route, ToolSpec, Tuning};

use crate::{DelegateDescriptor, OfferedTargets, Thread, is_reserved_name, measure::Measure, targets::read_on_spec};

/// An agent with its tool specs built. Turns that share one also share the encoded start of their requests.
#[derive(Debug)]
pub struct Assignment {
    /// The first choice and its fallbacks, so never empty.
    routes: Vec<Route>,
    usual: MeasuredPreamble,
    /// The usual preamble with the tool that reads on, for a thread in which a result was cut.
    after_cut: OnceLock<Box<MeasuredPreamble>>,
    tools: Arc<[ToolSpec]>,
    targets: OfferedTargets,
    max_steps: usize,
}

/// A preamble, with what is worked out from it once.
#[derive(Debug)]
struct MeasuredPreamble {
    preamble: Preamble,
    bytes: usize,
    fingerprint: u32,
}

impl MeasuredPreamble {
    fn new(preamble: Preamble) -> Self {
        Self { bytes: preamble.size(), fingerprint: fingerprint(&preamble), preamble }
    }
}

impl Assignment {
    /// The assignment of the agent that `descriptor` describes. A tool with a reserved name is dropped.
    pub fn new(descriptor: DelegateDescriptor, tuning: Tuning, targets: OfferedTargets) -> Self {
        let tools: Arc<[_]> = descriptor.tool_specs.into_iter().filter(|spec| !is_reserved_name(spec.name())).collect();
        let offered = tools.iter().cloned().chain(targets.specs()).collect();
        let instructions = descriptor.instructions.map(Arc::from);
        Self {
            routes: descriptor.provider.routes(&descriptor.model),
            usual: MeasuredPreamble::new(Preamble::new(
                instructions,
                offered,
                descriptor.native_search_allowed,
                tuning,
            )),
            after_cut: OnceLock::new(),
            max_steps: descriptor.max_steps,
            tools,
            targets,
        }
    }

    /// Whom the agent may start or hand off to.
    pub fn targets(&self) -> &OfferedTargets {
        &self.targets
    }

    /// Its tools, without those for delegation.
    pub(crate) fn tools(&self) -> &Arc<[ToolSpec]> {
        &self.tools
    }

    pub(crate) fn routes(&self) -> &[Route] {
        &self.routes
    }

    pub(crate) fn preamble(&self, thread: &Thread) -> &Preamble {
        &self.measured_preamble(thread).preamble
    }

    pub(crate) fn fingerprint(&self, thread: &Thread) -> u32 {
        self.measured_preamble(thread).fingerprint
    }

    pub(crate) fn max_steps(&self) -> usize {
        self.max_steps
    }

    /// The place of the route to ask first: the one that answered last in this turn.
    pub(crate) fn route_of(&self, thread: &Thread) -> usize {
        self.routes.iter().position(|route| Some(&route.model) == thread.route()).unwrap_or(0)
    }

    pub(crate) fn measure(&self, thread: &Thread, route: &Route) -> Measure {
        let preamble = self.measured_preamble(thread);
        Measure::of(thread, route, preamble.bytes, preamble.fingerprint)
    }

    fn measured_preamble(&self, thread: &Thread) -> &MeasuredPreamble {
        if thread.cuts().is_empty() {
            return &self.usual;
        }
        self.after_cut.get_or_init(|| {
            let usual = &self.usual.preamble;
            let tools = usual.tools().iter().cloned().chain([read_on_spec()]).collect();
            let instructions = usual.instructions().map(Arc::from);
            Box::new(MeasuredPreamble::new(Preamble::new(instructions, tools, usual.native_search(), usual.tuning())))
        })
    }
}

/// FNV-1a over all that a model reads of a preamble. Journals hold it, so it cannot be the standard library's hash,
/// which may change between releases.
fn fingerprint(preamble: &Preamble) -> u32 {
    let tools = preamble.tools().iter().flat_map(|tool| [tool.name(), tool.description(), tool.parameters().get()]);
    let bytes = preamble.instructions().into_iter().chain(tools).flat_map(str::bytes);
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
