//! A mount namespace in which one folder appears at the path of another.

use std::{
    ffi::{CStr, CString},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use rustix::{
    fs::{CWD, Mode, OFlags},
    mount::{
        MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind_recursive, mount_remount, move_mount, open_tree,
    },
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use crate::{
    Layers,
    child::{self, Failure, IdMaps, Stack, c_string},
    sys,
};

/// The host's file system, but with [`Layers`] at one path. It lasts until this and every process in it are gone,
/// and no other process ever sees it.
///
/// With lower folders, `fsync` through the view does nothing, since the kernel would otherwise sync the whole disk when
/// the view ends. Sync a file by its path in the upper folder instead.
#[derive(Debug)]
pub struct View {
    at: CString,
    handles: Handles,
}

#[derive(Debug)]
struct Handles {
    user_namespace: OwnedFd,
    mount_namespace: OwnedFd,
    top: OwnedFd,
}

impl View {
    /// Sets the view up. It fails where there are no user namespaces, or the file systems cannot be overlaid.
    #[allow(unsafe_code, reason = "it starts a child")]
    pub fn new(layers: &Layers) -> io::Result<Self> {
        let mut plan = ViewPlan::new(layers)?;
        let id_maps = IdMaps::of_this_process()?;
        let mut made = Err(Failure::KILLED);
        let mut work = || made = id_maps.write().and_then(|()| plan.build());
        let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_FILES;
        // SAFETY: the plan is plain system calls on strings that were prepared before, and its descriptors are shared.
        let pid = unsafe { child::start(flags, &mut Stack::new(), &mut work) };
        let _ = child::reap(pid.map_err(Failure::to("make", c"a user namespace"))?);
        Ok(Self { handles: made?, at: plan.at })
    }

    /// A path by which this process reaches the view's top, for as long as the view lasts.
    pub fn top(&self) -> PathBuf {
        // The final dot makes it a folder even to a call that follows no symlink.
        format!("/proc/self/fd/{}/.", self.handles.top.as_raw_fd()).into()
    }

    /// Makes the kernel look at the lower folders anew. It otherwise goes on showing a file or folder that has been
    /// replaced there, or missing one that has been added.
    #[allow(unsafe_code, reason = "it starts a child")]
    pub fn forget_lower_files(&self) -> io::Result<()> {
        let mut done = Err(rustix::io::Errno::INTR);
        // To mount a file system again, with no change, empties its cache of names.
        let mut work = || done = self.enter().and_then(|()| mount_remount(&*self.at, MountFlags::empty(), c""));
        // SAFETY: three system calls, which neither allocate nor lock.
        let pid = unsafe { child::start(libc::CLONE_FILES, &mut Stack::new(), &mut work) }?;
        let _ = child::reap(pid);
        Ok(done?)
    }

    /// Makes `command` start inside the view, in `folder`, and otherwise unconfined.
    #[allow(unsafe_code, reason = "it runs between `fork` and `exec`")]
    pub fn start_inside(self: Arc<Self>, command: &mut Command, folder: &Path) -> io::Result<()> {
        let folder = c_string(folder)?;
        let enter = move || {
            self.enter()?;
            Ok(rustix::process::chdir(&*folder)?)
        };
        // SAFETY: three system calls, which neither allocate nor lock.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }

    /// Moves a child, which has one thread, into the view.
    pub(crate) fn enter(&self) -> rustix::io::Result<()> {
        move_into_link_name_space(self.handles.user_namespace.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(self.handles.mount_namespace.as_fd(), Some(LinkNameSpaceType::Mount))
    }
}

/// [`Layers`] in the form that a child can use.
struct ViewPlan {
    at: CString,
    upper: CString,
    overlay_options: Option<CString>,
    kept: Vec<Kept>,
}

/// One of [`Layers::kept`].
struct Kept {
    from: CString,
    to: CString,
    /// Taken before the view covers it.
    mounts: Option<OwnedFd>,
}

impl ViewPlan {
    fn new(layers: &Layers) -> io::Result<Self> {
        let mut kept = Vec::new();
        for (from, to) in &layers.kept {
            kept.push(Kept { from: c_string(from)?, to: c_string(to)?, mounts: None });
        }
        Ok(Self {
            at: c_string(&layers.at)?,
            upper: c_string(&layers.upper)?,
            overlay_options: if layers.lower.is_empty() { None } else { Some(overlay_options(layers)?) },
            kept,
        })
    }

    /// Runs in the child, and opens the handles that keep its namespaces alive once it has ended.
    fn build(&mut self) -> Result<Handles, Failure<'static>> {
        let keeping = Failure::to("keep", c"a folder in view");
        for kept in &mut self.kept {
            kept.mounts = Some(copy_of_mounts(&kept.from, true).map_err(&keeping)?);
        }
        match &self.overlay_options {
            Some(options) => mount(c"overlay", &*self.at, c"overlay", MountFlags::empty(), &**options)
                .map_err(Failure::to("mount", c"an overlay"))?,
            None => mount_bind_recursive(&*self.upper, &*self.at).map_err(Failure::to("mount", c"the folder"))?,
        }
        for kept in &mut self.kept {
            if let Some(mounts) = kept.mounts.take() {
                attach(mounts, &kept.to).map_err(&keeping)?;
            }
        }

        let open = |path: &CStr| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let opening = Failure::to("open", c"the view");
        Ok(Handles {
            user_namespace: open(c"/proc/self/ns/user").map_err(&opening)?,
            mount_namespace: open(c"/proc/self/ns/mnt").map_err(&opening)?,
            top: open(&self.at).map_err(&opening)?,
        })
    }
}

/// A copy of the mounts at and below `path`, to [`attach`] after something else has covered them.
pub(crate) fn copy_of_mounts(path: &CStr, is_writable: bool) -> rustix::io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(CWD, path, flags)?;
    if !is_writable {
        sys::make_read_only(tree.as_fd(), c"", true)?;
    }
    Ok(tree)
}

pub(crate) fn attach(tree: OwnedFd, path: &CStr) -> rustix::io::Result<()> {
    move_mount(tree, c"", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS)
}

fn overlay_options(layers: &Layers) -> io::Result<CString> {
    let lower: Vec<_> = layers.lower.iter().map(|path| escaped(path)).collect();
    let options = [
        // `userxattr` is what lets an ordinary user mount it.
        b"userxattr,volatile,lowerdir=".into(),
        lower.join(&b':'),
        b",upperdir=".into(),
        escaped(&layers.upper),
        b",workdir=".into(),
        escaped(&layers.work),
    ];
    Ok(CString::new(options.concat())?)
}

/// A path in which the separators of mount options are plain characters.
fn escaped(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        if matches!(byte, b',' | b':' | b'\\') {
            bytes.push(b'\\');
        }
        bytes.push(byte);
    }
    bytes
}
