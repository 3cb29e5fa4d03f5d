//! Follows a path, through imports and re-exports, to the module that defines what it names.

use std::collections::BTreeMap;

use super::modules::{Mention, Module, Segments};

/// The module of this crate that `mention`, which is written in the module `from`, depends on.
pub(super) fn defining_module(
    modules: &BTreeMap<Segments, Module>,
    from: &[String],
    mention: &Mention,
) -> Option<Segments> {
    let mut resolver = Resolver { modules, under_way: Vec::new() };
    match resolver.resolve(from, &mention.path, Wanted::Item)? {
        // Outside a `use`, a lone word is a variable, even if a module in scope has the same name.
        Named::Module(_) if !mention.is_import && mention.path.len() == 1 => None,
        Named::Module(module) | Named::ItemOf(module) => Some(module),
        Named::Foreign => None,
    }
}

enum Named {
    Module(Segments),
    ItemOf(Segments),
    /// Something of another crate.
    Foreign,
}

/// What to prefer where a module and a function share a name, as after `mod load; pub use load::load;`.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Module,
    Item,
}

struct Resolver<'a> {
    modules: &'a BTreeMap<Segments, Module>,
    /// The names that are being looked up, each after its module's path. Imports of `*` can go round in circles.
    under_way: Vec<Segments>,
}

impl Resolver<'_> {
    fn resolve(&mut self, from: &[String], path: &[String], wanted: Wanted) -> Option<Named> {
        let mut module = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => module.truncate(module.len().checked_sub(1)?),
                _ => {
                    let is_last = index + 1 == path.len();
                    match self.look_up(&module, name, if is_last { wanted } else { Wanted::Module }) {
                        Some(Named::Module(inner)) => module = inner,
                        Some(named) => return Some(named),
                        None if index == 0 => return None,
                        // The crate compiles, so a macro in that module defines it.
                        None => return Some(Named::ItemOf(module)),
                    }
                }
            }
        }
        Some(Named::Module(module))
    }

    fn look_up(&mut self, path: &[String], name: &str, wanted: Wanted) -> Option<Named> {
        let full_name = [path, &[name.to_owned()]].concat();
        let child = self.modules.contains_key(&full_name).then(|| Named::Module(full_name.clone()));
        if (child.is_some() && wanted == Wanted::Module) || self.under_way.contains(&full_name) {
            return child;
        }
        let module = self.modules.get(path)?;
        if module.items.contains(name) {
            return Some(Named::ItemOf(path.to_vec()));
        }
        self.under_way.push(full_name);
        let named = match module.imports.get(name) {
            Some(import) => Some(self.resolve(path, import, wanted).unwrap_or(Named::Foreign)),
            None => child.or_else(|| self.look_up_in_globs(path, module, name, wanted)),
        };
        self.under_way.pop();
        named
    }

    fn look_up_in_globs(&mut self, path: &[String], module: &Module, name: &str, wanted: Wanted) -> Option<Named> {
        module.globs.iter().find_map(|glob| match self.resolve(path, glob, Wanted::Module)? {
            Named::Module(source) => self.look_up(&source, name, wanted),
            Named::ItemOf(_) | Named::Foreign => None,
        })
    }
}
