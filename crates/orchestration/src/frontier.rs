//! Follows which tasks of a plan have all that they need. Tasks go by their positions in the plan.

pub(crate) struct Frontier<'a> {
    /// For each task, those that need it.
    dependants: &'a [Vec<usize>],
    /// For each task, how many of its needs have not completed.
    unmet: Vec<usize>,
    ready: Vec<usize>,
}

impl<'a> Frontier<'a> {
    pub(crate) fn new(needs: &[Vec<usize>], dependants: &'a [Vec<usize>]) -> Self {
        let unmet: Vec<_> = needs.iter().map(Vec::len).collect();
        let ready = (0..unmet.len()).filter(|&task| unmet[task] == 0).collect();
        Self { dependants, unmet, ready }
    }

    /// The tasks that have become ready since the last call, if there are any.
    pub(crate) fn take_ready(&mut self) -> Option<Vec<usize>> {
        (!self.ready.is_empty()).then(|| std::mem::take(&mut self.ready))
    }

    pub(crate) fn is_waiting(&self, task: usize) -> bool {
        self.unmet[task] > 0
    }

    pub(crate) fn complete(&mut self, task: usize) {
        for &dependant in &self.dependants[task] {
            self.unmet[dependant] -= 1;
            if self.unmet[dependant] == 0 {
                self.ready.push(dependant);
            }
        }
    }
}
