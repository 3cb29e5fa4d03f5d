//! `read_file`.

use serde_json::json;

use crate::world::{World, assert_fails};

#[tokio::test]
async fn every_way_to_name_a_file_inside_the_folder_works() {
    let world = World::new("");
    world.put("a/notes.txt", "\u{feff}text\r\n");
    world.link("relative", "a/notes.txt");
    world.link("absolute", world.path("a"));
    world.link("../alias", "work");
    for agent in [world.agent(), world.agent_in(&world.paths.workspace.with_file_name("alias"))] {
        let absolute = world.path("a/notes.txt");
        for path in ["./a/notes.txt", "relative", "absolute/notes.txt", "a/../a/notes.txt", absolute.to_str().unwrap()]
        {
            assert_eq!(agent.read(path).await.unwrap(), "text\r\n");
        }
    }
}

#[tokio::test]
async fn nothing_outside_the_folder_is_read() {
    let world = World::new("");
    world.put("../outside/private", "secret");
    world.put("../work2/private", "secret");
    world.link("link", "../outside/private");
    world.link("door", world.path("../outside"));
    let sibling = world.paths.workspace.with_file_name("work2/private");
    for path in ["../outside/private", "link", "door/private", "door/missing", sibling.to_str().unwrap()] {
        assert_fails(world.agent().read(path).await, "outside your folder");
    }
}

#[tokio::test]
async fn a_home_inside_the_workspace_is_hidden() {
    let mut world = World::new("");
    world.paths.home = world.path("state");
    world.put("state/worktrees/1/file", "secret");
    world.link("link", "state/worktrees");
    let agent = world.agent();
    assert_fails(agent.read("state/worktrees/1/file").await, "Depute's own folder");
    assert_fails(agent.read("link/1/file").await, "Depute's own folder");
    assert_fails(agent.write("state/config.toml", "").await, "Depute's own folder");
    assert_eq!(agent.call("grep", json!({"pattern": "secret"})).await.unwrap(), "No matches.");
}

#[tokio::test]
async fn what_is_not_text_is_refused_at_once() {
    let world = World::new("");
    world.sh("mkfifo pipe; mkdir folder; truncate -s 100G huge; ln -s loop loop");
    let long = "a/".repeat(100_000);
    let cases = [("pipe", "regular"), ("folder", "folder"), ("huge", "binary"), ("loop", "link"), (&long, "too long")];
    for (path, reason) in cases {
        assert_fails(world.agent().read(path).await, reason);
    }
}

#[tokio::test]
async fn a_window_of_lines_says_where_to_go_on() {
    let world = World::new("");
    world.put("f", "1\n2\n3\n4");
    let agent = world.agent();
    let read = |offset, limit| agent.call("read_file", json!({"path": "f", "offset": offset, "limit": limit}));
    assert_eq!(read(2, 2).await.unwrap(), "2\n3\n\n[The file has 7 bytes. For more, read it with offset 4.]");
    assert_eq!(read(4, 2).await.unwrap(), "4");
    assert_fails(read(9, 2).await, "only 4 lines");
}

#[tokio::test]
async fn following_the_notes_gives_all_of_a_large_file() {
    let world = World::new("");
    let content = format!("{}{}\nend", "line\n".repeat(30_000), "語".repeat(60_000));
    world.put("f", &content);
    let (agent, mut arguments, mut whole) = (world.agent(), json!({"path": "f"}), String::new());
    loop {
        let page = agent.call("read_file", arguments).await.unwrap();
        let (text, note) = page.split_once("\n[").unwrap_or((&page, ""));
        assert!(text.len() <= 64 << 10);
        whole += text;
        let numbers: Vec<u64> = note.split([' ', '.']).filter_map(|word| word.parse().ok()).collect();
        let Some(offset) = numbers.get(1) else { break };
        arguments = json!({"path": "f", "offset": offset, "skip": numbers.get(2)});
    }
    assert!(whole == content);
}
