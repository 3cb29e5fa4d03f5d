//! A plan: tasks, checked to form a graph without cycles.

use std::{collections::HashSet, fmt::Display, path::Path};

use depute_config::{ConfigError, nearest, read_text};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::source::{Entry, Source};

/// How many tasks of a cycle an error names.
const NAMED_IN_CYCLE: usize = 20;

/// One step of a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// Its name within the plan, in any letter case.
    pub id: String,
    /// The definition that does it.
    pub agent: String,
    /// What to do.
    pub task: String,
    /// The tasks that must complete first, and whose results it is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
}

/// A plan as it is written, in TOML or in JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlanFile<T> {
    #[serde(default = "Vec::new")]
    pub(crate) task: Vec<T>,
}

/// Tasks whose ids are unique, and whose needs all exist and form no cycle.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) tasks: Vec<Task>,
    /// For each task, the positions of those that it needs, each once.
    pub(crate) needs: Vec<Vec<usize>>,
    /// The reverse of `needs`.
    pub(crate) dependants: Vec<Vec<usize>>,
    source: Source,
}

impl Plan {
    /// Checks tasks that come from no file. Errors and the run's title call the plan `name`.
    pub fn new(name: &str, tasks: Vec<Task>) -> Result<Self, ConfigError> {
        Self::checked(Source::named(name), tasks)
    }

    /// Reads and checks a TOML file of `[[task]]`s.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_text(path)?, &path.display().to_string())
    }

    /// Parses and checks the text of the file `name`.
    pub fn parse(text: &str, name: &str) -> Result<Self, ConfigError> {
        let (source, tasks) = Source::parse(text, name, |file: PlanFile<Spanned<Task>>| file.task)?;
        Self::checked(source, tasks)
    }

    /// The name of its file, or the one that it was given.
    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// Its tasks, in the order in which they were written.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// Looks up each agent that it names. An error gets the place of the first task that names it.
    pub fn agents<T, E: Display>(&self, find: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>, ConfigError> {
        self.source.agents(self.tasks.iter().map(Task::entry), find)
    }

    fn checked(source: Source, tasks: Vec<Task>) -> Result<Self, ConfigError> {
        let positions = source.index("task", tasks.iter().map(Task::entry))?;
        let (mut needs, mut dependants) = (vec![Vec::new(); tasks.len()], vec![Vec::new(); tasks.len()]);
        for (index, task) in tasks.iter().enumerate() {
            for need in &task.needs {
                let &position = positions.get(&need.to_lowercase()).ok_or_else(|| {
                    let hint = nearest(need, tasks.iter().map(|it| it.id.as_str()).filter(|&id| id != task.id));
                    let hint = hint.map(|id| format!("; did you mean `{id}`?")).unwrap_or_default();
                    source.error(index, format_args!("`{}` needs `{need}`, which is no task's id{hint}", task.id))
                })?;
                if dependants[position].last() != Some(&index) {
                    dependants[position].push(index);
                    needs[index].push(position);
                }
            }
        }
        let plan = Self { tasks, needs, dependants, source };
        plan.cycle().map_or(Ok(()), |cycle| Err(plan.cycle_error(&cycle)))?;
        Ok(plan)
    }

    /// Some cycle, if there is one: each of its tasks needs the next, and the last the first.
    fn cycle(&self) -> Option<Vec<usize>> {
        let mut frontier = Frontier::new(self);
        while let Some(index) = frontier.ready.pop() {
            frontier.complete(index);
        }
        // A task that never became ready needs another such task, so following those needs must come round.
        let is_stuck = |index: &usize| frontier.unmet[*index] > 0;
        let (mut path, mut seen) = (Vec::new(), HashSet::new());
        let mut next = (0..self.tasks.len()).find(is_stuck)?;
        while seen.insert(next) {
            path.push(next);
            next = self.needs[next].iter().copied().find(is_stuck)?;
        }
        Some(path.into_iter().skip_while(|&index| index != next).collect())
    }

    fn cycle_error(&self, cycle: &[usize]) -> ConfigError {
        let name = |&index: &usize| format!("`{}`", self.tasks[index].id);
        let mut names: Vec<_> = cycle.iter().take(NAMED_IN_CYCLE).map(name).collect();
        names.extend((cycle.len() > NAMED_IN_CYCLE).then(|| format!("… ({} tasks in all)", cycle.len())));
        names.push(name(&cycle[0]));
        self.source.error(cycle[0], format_args!("there is a cycle: {}", names.join(" needs ")))
    }
}

impl Task {
    fn entry(&self) -> Entry<'_> {
        Entry { id: &self.id, agent: &self.agent, task: &self.task }
    }
}

/// Follows which tasks have all that they need.
pub(crate) struct Frontier<'a> {
    plan: &'a Plan,
    unmet: Vec<usize>,
    /// The tasks that have become ready, for the caller to take.
    pub(crate) ready: Vec<usize>,
}

impl<'a> Frontier<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        let unmet: Vec<_> = plan.needs.iter().map(Vec::len).collect();
        Self { plan, ready: (0..unmet.len()).filter(|&index| unmet[index] == 0).collect(), unmet }
    }

    pub(crate) fn complete(&mut self, index: usize) {
        for &dependant in &self.plan.dependants[index] {
            self.unmet[dependant] -= 1;
            if self.unmet[dependant] == 0 {
                self.ready.push(dependant);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Five lines for each task.
    fn text(tasks: &[(&str, &[&str])]) -> String {
        let entry =
            |(id, needs): &(_, _)| format!("[[task]]\nid = '{id}'\nagent = 'a'\ntask = 't'\nneeds = {needs:?}\n");
        tasks.iter().map(entry).collect()
    }

    #[test]
    fn a_fault_is_named_with_its_file_and_line() {
        let cases = [
            (
                text(&[("tail", &["egg"]), ("egg", &["hen"]), ("hen", &["EGG"])]),
                "p:6: there is a cycle: `egg` needs `hen` needs `egg`",
            ),
            (text(&[("a", &[]), ("A", &[])]), "p:6: `A` is already the id of a task on line 1"),
            (
                text(&[("survey", &[]), ("b", &["survy"])]),
                "p:6: `b` needs `survy`, which is no task's id; did you mean `survey`?",
            ),
            (text(&[(" ", &[])]), "p:1: `id` is empty"),
            ("# nothing".into(), "p: there is no `[[task]]`"),
        ];
        for (text, expected) in cases {
            assert_eq!(Plan::parse(&text, "p").unwrap_err().to_string(), expected);
        }
        let misspelled = Plan::parse(&text(&[("a", &[])]).replace("needs", "need"), "p").unwrap_err().to_string();
        assert!(misspelled.starts_with("p:5:1") && misspelled.ends_with("did you mean `needs`?"), "{misspelled}");
    }

    #[test]
    fn windows_line_ends_do_not_reach_a_task() {
        let plan = Plan::parse("[[task]]\r\nid = 'a'\r\nagent = 'a'\r\ntask = '''\r\none\r\ntwo'''\r\n", "p").unwrap();
        assert_eq!(plan.tasks()[0].task, "one\ntwo");
    }

    #[test]
    fn a_long_cycle_gives_a_short_error() {
        let needs = |n: usize| vec![((n + 1) % 10_000).to_string()];
        let task = |n: usize| Task { id: n.to_string(), agent: "a".into(), task: "t".into(), needs: needs(n) };
        let error = Plan::new("p", (0..10_000).map(task).collect()).unwrap_err().to_string();
        assert!(error.ends_with("`19` needs … (10000 tasks in all) needs `0`"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_plan_is_accepted_exactly_if_no_task_reaches_itself(
            edges in prop::collection::vec((0..6usize, 0..6usize), 0..8),
        ) {
            let needs = |n| edges.iter().filter(move |edge| edge.0 == n).map(|edge| edge.1);
            let task = |n: usize| {
                let needs = needs(n).map(|need| need.to_string()).collect();
                Task { id: n.to_string(), agent: "a".into(), task: "t".into(), needs }
            };
            // Among six tasks, only a cycle allows a walk of six steps.
            let ends = (0..6).fold(HashSet::<usize>::from_iter(0..6), |at, _| at.into_iter().flat_map(needs).collect());
            prop_assert_eq!(Plan::new("p", (0..6).map(task).collect()).is_ok(), ends.is_empty());
        }
    }
}
