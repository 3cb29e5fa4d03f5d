//! Reads a crate's source into its modules: what each defines, imports and mentions. Test code is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use proc_macro2::{Span, TokenStream, TokenTree};
use syn::{
    Attribute, Expr, ImplItem, Item, ItemMod, Lit, Meta, Token, UseTree,
    ext::IdentExt,
    punctuated::Punctuated,
    visit::{self, Visit},
};

/// A path's segments. A module's own path starts below the crate's root, whose path is therefore empty.
pub(super) type Segments = Vec<String>;

/// Gives a file's text, if there is such a file.
pub(super) type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<String>;

#[derive(Debug, Default)]
pub(super) struct Module {
    /// The items that it defines, other than modules.
    pub(super) items: BTreeSet<String>,
    /// The names that its `use` items bring in, each with its path as written.
    pub(super) imports: BTreeMap<String, Segments>,
    /// The paths from which it imports `*`.
    pub(super) globs: Vec<Segments>,
    pub(super) mentions: Vec<Mention>,
}

/// A path as it is written somewhere in a module.
#[derive(Debug)]
pub(super) struct Mention {
    pub(super) path: Segments,
    pub(super) is_import: bool,
    pub(super) file: PathBuf,
    pub(super) line: usize,
}

/// Every module of the crate whose root is the file `root`.
pub(super) fn read(root: &Path, read_file: ReadFile) -> Result<BTreeMap<Segments, Module>> {
    let mut reader = Reader { read_file, modules: BTreeMap::new() };
    reader.read_file(root, &[], &root.with_file_name(""))?;
    Ok(reader.modules)
}

struct Reader<'a> {
    read_file: ReadFile<'a>,
    modules: BTreeMap<Segments, Module>,
}

impl Reader<'_> {
    /// `folder` holds the files of the module's children.
    fn read_file(&mut self, file: &Path, path: &[String], folder: &Path) -> Result<()> {
        let text = (self.read_file)(file).with_context(|| format!("{} cannot be read", file.display()))?;
        let syntax = syn::parse_file(&text).with_context(|| format!("{} does not parse", file.display()))?;
        if is_for_tests(&syntax.attrs) {
            return Ok(());
        }
        self.read_items(&syntax.items, file, path, folder)
    }

    fn read_items(&mut self, items: &[Item], file: &Path, path: &[String], folder: &Path) -> Result<()> {
        let module = self.modules.entry(path.to_vec()).or_default();
        let mut collector = Collector { module, file };
        let mut children = Vec::new();
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Mod(child) => children.push(child),
                _ => collector.visit_item(item),
            }
        }
        children.into_iter().try_for_each(|child| self.read_child(child, file, path, folder))
    }

    fn read_child(&mut self, child: &ItemMod, file: &Path, parent: &[String], folder: &Path) -> Result<()> {
        let name = child.ident.unraw().to_string();
        let own_folder = folder.join(&name);
        let path = [parent, &[name]].concat();
        if let Some((_, items)) = &child.content {
            return self.read_items(items, file, &path, &own_folder);
        }
        if let Some(named) = path_attribute(&child.attrs) {
            let own_file = file.with_file_name(named);
            return self.read_file(&own_file, &path, &own_file.with_file_name(""));
        }
        let beside = own_folder.with_extension("rs");
        let own_file = if (self.read_file)(&beside).is_some() { beside } else { own_folder.join("mod.rs") };
        self.read_file(&own_file, &path, &own_folder)
    }
}

/// Notes what one module's items define, import and mention.
struct Collector<'a> {
    module: &'a mut Module,
    file: &'a Path,
}

impl Collector<'_> {
    fn mention(&mut self, path: Segments, is_import: bool, span: Span) {
        let mention = Mention { path, is_import, file: self.file.to_owned(), line: span.start().line };
        self.module.mentions.push(mention);
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let below = |name: &syn::Ident| match name.unraw().to_string() {
            name if name == "self" && !prefix.is_empty() => prefix.to_vec(),
            name => [prefix, &[name]].concat(),
        };
        let (original, alias) = match tree {
            UseTree::Path(path) => return self.import(&below(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Glob(glob) => {
                self.module.globs.push(prefix.to_vec());
                return self.mention(prefix.to_vec(), true, glob.star_token.span);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.unraw().to_string())),
        };
        let path = below(original);
        if let Some(name) = alias.or_else(|| path.last().cloned()) {
            self.module.imports.insert(name, path.clone());
        }
        self.mention(path, true, original.span());
    }

    /// A macro's input has no syntax tree, so every run of names joined by `::` counts as a path.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = after;
            match first {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(start) => {
                    let mut path = vec![start.unraw().to_string()];
                    while let [TokenTree::Punct(one), TokenTree::Punct(two), TokenTree::Ident(next), after @ ..] = rest
                        && [one.as_char(), two.as_char()] == [':', ':']
                    {
                        path.push(next.unraw().to_string());
                        rest = after;
                    }
                    self.mention(path, false, start.span());
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }
}

impl Visit<'_> for Collector<'_> {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = attributes_and_name(item);
        if is_for_tests(attributes) {
            return;
        }
        self.module.items.extend(name.map(|name| name.unraw().to_string()));
        match item {
            Item::Use(import) => self.import(&[], &import.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let (None, Some(first)) = (&path.leading_colon, path.segments.first()) {
            let segments = path.segments.iter().map(|segment| segment.ident.unraw().to_string());
            self.mention(segments.collect(), false, first.ident.span());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.visit_path(&invocation.path);
        self.scan(invocation.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.scan(list.tokens.clone());
        // Serde takes paths in quotes, as in `with = "crate::duration"`.
        for token in list.tokens.clone() {
            if let TokenTree::Literal(literal) = token
                && let Lit::Str(text) = Lit::new(literal)
                && let Ok(path) = text.parse::<syn::Path>()
                && path.segments.len() > 1
            {
                self.visit_path(&path);
            }
        }
    }
}

fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(it) => (&it.attrs, Some(&it.ident)),
        Item::Enum(it) => (&it.attrs, Some(&it.ident)),
        Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
        Item::Impl(it) => (&it.attrs, None),
        Item::Macro(it) => (&it.attrs, it.ident.as_ref()),
        Item::Static(it) => (&it.attrs, Some(&it.ident)),
        Item::Struct(it) => (&it.attrs, Some(&it.ident)),
        Item::Trait(it) => (&it.attrs, Some(&it.ident)),
        Item::Type(it) => (&it.attrs, Some(&it.ident)),
        Item::Union(it) => (&it.attrs, Some(&it.ident)),
        Item::Use(it) => (&it.attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.filter_map(|attribute| attribute.parse_args().ok()).any(|condition| needs_test(&condition))
}

fn needs_test(condition: &Meta) -> bool {
    match condition {
        Meta::Path(name) => name.is_ident("test"),
        Meta::List(list) if list.path.is_ident("all") => {
            let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
            parts.is_ok_and(|parts| parts.iter().any(needs_test))
        }
        _ => false,
    }
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(file), .. }) => Some(file.value()),
        _ => None,
    }
}
