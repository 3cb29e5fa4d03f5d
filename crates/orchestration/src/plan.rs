//! A plan: tasks, checked to form a graph without cycles.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Display,
    path::Path,
};

use depute_config::{
    ConfigError,
    text::{nearest, read_text},
};
use depute_subagent::{SpawnRequest, StoredRun};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toml::Spanned;

use crate::{
    Task,
    frontier::Frontier,
    source::Source,
    task_templates::{Items, TaskTemplates, array_schema_for},
    template::{KnownPlaceholders, Template, Vars, text_of},
};

/// How many tasks of a cycle an error names.
const NAMED_IN_CYCLE: usize = 20;

/// A plan as it is written, in TOML or in JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlanFile<T> {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    vars: BTreeMap<String, Value>,
    #[serde(default = "Vec::new")]
    task: Vec<T>,
}

/// Tasks whose ids are unique, whose needs all exist and form no cycle, and whose commands keep an item as text.
#[derive(Clone, Debug)]
pub struct Plan {
    kind: Kind,
    tasks: Vec<Task>,
    pub(crate) templates: Vec<TaskTemplates>,
    vars: Vars,
    /// For each task, the positions of those that it needs, each once. The one that has its items comes first.
    pub(crate) needs: Vec<Vec<usize>>,
    /// The reverse of `needs`.
    pub(crate) dependants: Vec<Vec<usize>>,
    pub(crate) source: Source,
}

/// Decides which placeholders a plan has, and how its requests reach the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Plan,
    Map,
    /// A plan that was recorded before there were placeholders, so that its `{{…}}` is plain text.
    Literal,
}

impl Kind {
    /// The key under which a run's program holds the tasks.
    const fn key(self) -> &'static str {
        match self {
            Self::Plan => "tasks",
            Self::Map => "map",
            Self::Literal => "plan",
        }
    }
}

impl Plan {
    /// Checks tasks that come from no file. Errors and the run's title call the plan `name`.
    pub fn new(name: &str, tasks: Vec<Task>) -> Result<Self, ConfigError> {
        Self::checked(Kind::Plan, Source::named(name), tasks, Vars::new())
    }

    /// A person's direct command for one task with [`each`](Task::each). Its requests are explicit, and its own check and
    /// `apply` need no rule. Nothing that a model wrote may lead here.
    pub fn map(task: Task) -> Result<Self, ConfigError> {
        Self::checked(Kind::Map, Source::named("map"), vec![task], Vars::new())
    }

    /// Reads and checks a TOML file of `[[task]]`s.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read_text(path)?, &path.display().to_string())
    }

    /// Parses and checks the text of the file `name`.
    pub fn parse(text: &str, name: &str) -> Result<Self, ConfigError> {
        let mut defaults = BTreeMap::new();
        let (source, tasks) = Source::parse(text, name, |file: PlanFile<Spanned<Task>>| {
            defaults = file.vars;
            file.task
        })?;
        let defaults = defaults.into_iter().map(|(name, value)| (name, text_of(&value).into_owned()));
        Self::checked(Kind::Plan, source, tasks, Vars::new())?.with_vars(defaults)
    }

    /// The plan of a recorded run, if it has one. The plan's file is not read.
    pub fn of_run(stored: &StoredRun) -> Result<Option<Self>, ConfigError> {
        let Some(program) = &stored.header.program else { return Ok(None) };
        let tasks_of = |kind: Kind| Some((kind, program.get(kind.key())?));
        let Some((kind, tasks)) = [Kind::Plan, Kind::Map, Kind::Literal].into_iter().find_map(tasks_of) else {
            return Ok(None);
        };
        let source = Source::named(format!("the plan of run {}", stored.report.run));
        let tasks = Vec::deserialize(tasks).map_err(|error| source.error(0, error))?;
        let vars = Option::<Vars>::deserialize(&program["vars"]).map_err(|error| source.error(0, error))?;
        Self::checked(kind, source, tasks, vars.unwrap_or_default()).map(Some)
    }

    /// What [`RunOptions::program`](depute_subagent::RunOptions::program) must hold for the run to be resumed.
    pub fn program(&self) -> Value {
        json!({ self.kind.key(): self.tasks, "vars": self.vars })
    }

    /// Gives values to its `{{vars.NAME}}`, in place of those in `[vars]`. A name that it does not use is an error.
    pub fn with_vars(mut self, values: impl IntoIterator<Item = (String, String)>) -> Result<Self, ConfigError> {
        let all = self.templates.iter().flat_map(TaskTemplates::all);
        let used: HashSet<_> = all.flat_map(Template::var_names).collect();
        for (name, value) in values {
            if !used.contains(&*name) {
                let hint = did_you_mean(&name, used.iter().copied());
                let message = format!("`{name}` is given a value, but no task has `{{{{vars.{name}}}}}`{hint}");
                return Err(ConfigError::Invalid { place: self.source.name, message });
            }
            self.vars.insert(name, value);
        }
        Ok(self)
    }

    /// Gives each agent whose result is another task's items the schema of an array, unless its task has a schema or
    /// its definition `has_schema`. A wrong answer then goes back to it.
    #[must_use]
    pub fn with_array_schemas(mut self, has_schema: impl Fn(&str) -> bool) -> Self {
        for index in 0..self.tasks.len() {
            let mut readers = self.dependants[index].clone();
            readers.retain(|&dependant| self.item_source(dependant) == Some(index));
            let task = &mut self.tasks[index];
            if !readers.is_empty() && task.run.is_none() && task.result_schema.is_none() && !has_schema(&task.agent) {
                task.result_schema = array_schema_for(readers.into_iter().map(|reader| &self.templates[reader]));
            }
        }
        self
    }

    /// The name of its file, or the one that it was given.
    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// Whether it is a [map](Self::map).
    pub fn is_map(&self) -> bool {
        self.kind == Kind::Map
    }

    /// Its tasks, in the order in which they were written.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// Looks up each agent that it names, candidates too. An error gets the place of the first task that names it.
    pub fn agents<T, E: Display>(&self, find: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>, ConfigError> {
        let named =
            self.tasks.iter().enumerate().flat_map(|(index, task)| task.agents().map(move |name| (index, name)));
        self.source.agents(named, find)
    }

    /// The task whose result has the items of the one at `index`.
    pub(crate) fn item_source(&self, index: usize) -> Option<usize> {
        // If there is one, it is the first of the needs.
        self.tasks[index].item_source()?;
        self.needs[index].first().copied()
    }

    pub(crate) fn items(&self, index: usize) -> Result<Items, String> {
        self.templates[index].items(&self.tasks[index], &self.vars)
    }

    /// The request for the task at `index`, less what it gets from other tasks.
    pub(crate) fn request(&self, index: usize, item: Option<&Value>) -> Result<SpawnRequest, String> {
        let task = &self.tasks[index];
        let request = self.templates[index].request(task, &self.vars, item)?.labelled(&*task.id, item.cloned());
        // Items that come from a result were chosen by a model, so they count against `max_spawns`.
        let request = if task.item_source().is_none() { request.listed() } else { request };
        Ok(if self.is_map() { request.explicit().granted() } else { request })
    }

    /// Reads the templates, resolves the needs, and refuses a cycle.
    fn checked(kind: Kind, source: Source, tasks: Vec<Task>, vars: Vars) -> Result<Self, ConfigError> {
        let known = KnownPlaceholders { item: kind != Kind::Literal, vars: kind == Kind::Plan };
        let templates_of = |(index, task): (_, &Task)| {
            task.check_kind().and_then(|()| TaskTemplates::new(task, known)).map_err(|why| source.error(index, why))
        };
        let templates = tasks.iter().enumerate().map(templates_of).collect::<Result<_, _>>()?;
        let positions = source.index("task", tasks.iter().map(Task::entry))?;
        let mut needs = vec![Vec::new(); tasks.len()];
        let mut dependants = vec![Vec::new(); tasks.len()];
        for (index, task) in tasks.iter().enumerate() {
            for need in task.item_source().into_iter().chain(&task.needs) {
                let &position = positions.get(&need.to_lowercase()).ok_or_else(|| {
                    let hint =
                        did_you_mean(need, tasks.iter().map(|other| other.id.as_str()).filter(|&id| id != task.id));
                    source.error(index, format_args!("`{}` needs `{need}`, which is no task's id{hint}", task.id))
                })?;
                // A need that is written twice counts once.
                if dependants[position].last() != Some(&index) {
                    dependants[position].push(index);
                    needs[index].push(position);
                }
            }
        }
        let plan = Self { kind, tasks, templates, vars, needs, dependants, source };
        match plan.cycle() {
            Some(cycle) => Err(plan.cycle_error(&cycle)),
            None => Ok(plan),
        }
    }

    /// Some cycle, if there is one: each of its tasks needs the next, and the last the first.
    fn cycle(&self) -> Option<Vec<usize>> {
        let mut frontier = Frontier::new(&self.needs, &self.dependants);
        while let Some(ready) = frontier.take_ready() {
            for index in ready {
                frontier.complete(index);
            }
        }
        // A task that never became ready needs another such task, so following those needs must come round.
        let is_stuck = |index: &usize| frontier.is_waiting(*index);
        let mut path = Vec::new();
        let mut seen = HashSet::new();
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
        if cycle.len() > NAMED_IN_CYCLE {
            names.push(format!("… ({} tasks in all)", cycle.len()));
        }
        names.push(name(&cycle[0]));
        self.source.error(cycle[0], format_args!("there is a cycle: {}", names.join(" needs ")))
    }
}

fn did_you_mean<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    nearest(word, known).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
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
    fn keys_that_do_not_go_together_are_a_fault() {
        for (keys, expected) in [
            ("", "a task has an `agent`"),
            ("run = 'ls'\nagent = 'a'", "`agent` is for an agent's task"),
            ("run = 'ls'\neach = [1]", "its command has no `{{item}}`"),
            ("run = 'ls `echo {{item}}`'\neach = [1]", "in `run`, a placeholder cannot be kept as text in"),
            ("agent = 'a'\ntask = '{{item}}'", "no `each`"),
            ("agent = 'a'\ntask = 't'\neach = { reslt = 'a' }", "expected a list"),
            ("agent = 'a'\ntask = 't'\neach = { result = 'a' }", "there is a cycle"),
            ("agent = 'a'\ntask = 't'\nresult_schema = { type = 'list' }", "not usable"),
            ("agent = 'a'\ntask = '{{vars.name}}'\n[vars]\nnme = 'x'", "did you mean `name`?"),
        ] {
            let error = Plan::parse(&format!("[[task]]\nid = 'a'\n{keys}"), "p").unwrap_err().to_string();
            assert!(error.contains(expected), "{keys}: {error}");
        }
    }

    #[test]
    fn windows_line_ends_do_not_reach_a_task() {
        let plan = Plan::parse("[[task]]\r\nid = 'a'\r\nagent = 'a'\r\ntask = '''\r\none\r\ntwo'''\r\n", "p").unwrap();
        assert_eq!(plan.tasks()[0].task, "one\ntwo");
    }

    #[test]
    fn a_long_cycle_gives_a_short_error() {
        let needs = |n: usize| vec![((n + 1) % 10_000).to_string()];
        let task = |n: usize| Task {
            id: n.to_string(),
            agent: "a".into(),
            task: "t".into(),
            needs: needs(n),
            ..Task::default()
        };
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
                Task { id: n.to_string(), agent: "a".into(), task: "t".into(), needs, ..Task::default() }
            };
            // Among six tasks, only a cycle allows a walk of six steps.
            let ends = (0..6).fold(HashSet::<usize>::from_iter(0..6), |at, _| at.into_iter().flat_map(needs).collect());
            prop_assert_eq!(Plan::new("p", (0..6).map(task).collect()).is_ok(), ends.is_empty());
        }
    }
}
