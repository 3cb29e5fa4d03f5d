//! A lead delegates and a worker reads a file, with llama.cpp and a real, tiny model at the other end of the wire.

mod proxy;

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use self::proxy::Proxy;
use crate::{
    loopback::free_port,
    project::{Project, command},
    scratch::{KillOnDrop, Scratch},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The binary to try [default: a fresh debug build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Go through nginx, with TLS, HTTP/2 and compression; needs `nginx` and `openssl`
    #[arg(long)]
    proxy: bool,
}

pub(crate) fn run(project: &Project, args: Args) -> Result<()> {
    let binary = project.binary(args.binary)?;
    let port = free_port()?;
    let _server = serve(project, port)?;
    let proxy = args.proxy.then(|| Proxy::start(port)).transpose()?;
    for kind in ["openai", "openai_responses", "anthropic"] {
        let answer =
            delegate(&binary, kind, port, proxy.as_ref()).with_context(|| format!("on the wire format `{kind}`"))?;
        println!("{kind}: {answer:?}");
    }
    if let Some(proxy) = proxy {
        println!("{} requests went through nginx, all by HTTP/2 and compressed", proxy.check_log()?);
    }
    Ok(())
}

fn serve(project: &Project, port: u16) -> Result<KillOnDrop> {
    fs::create_dir_all(&project.target)?;
    let path = project.target.join("real-model.log");
    eprintln!("starting llama.cpp, which is downloaded the first time; its log is {}", path.display());
    let log = File::create(&path)?;
    let mut script = command(project.root.join("xtask/real-model/serve.sh"));
    let mut server = KillOnDrop(script.arg(port.to_string()).stdout(log.try_clone()?).stderr(log).spawn()?);
    while !is_healthy(port).unwrap_or(false) {
        if let Some(status) = server.0.try_wait()? {
            bail!("the server ended ({status}):\n{}", fs::read_to_string(path)?);
        }
        thread::sleep(Duration::from_millis(200));
    }
    Ok(server)
}

/// The server listens before it has loaded the model, and answers 503 until then.
fn is_healthy(port: u16) -> io::Result<bool> {
    let (mut stream, mut status) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, [0; 12]);
    stream.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
    stream.read_exact(&mut status)?;
    Ok(status.ends_with(b" 200"))
}

fn delegate(binary: &Path, kind: &str, port: u16, proxy: Option<&Proxy>) -> Result<String> {
    let mut scratch = Scratch::new(binary)?;
    let url = proxy.map_or_else(|| format!("http://127.0.0.1:{port}/v1"), Proxy::url);
    if let Some(proxy) = proxy {
        scratch.export("SSL_CERT_FILE", proxy.authority());
    }
    scratch.configure(&format!(
        r#"model = "llama/smol"
        providers.llama = {{ kind = "{kind}", base_url = "{url}" }}
        models."llama/smol" = {{ context_window = 8192, max_output_tokens = 256 }}
        agents.max_steps = 4"#
    ))?;
    scratch.define("reviewer", "tools: [read_file]")?;
    fs::write(scratch.workspace().join("notes.md"), "The password is marmalade.\n")?;
    Ok(scratch.check_delegated_read("Delegate to the reviewer agent: Read the file notes.md", "marmalade")?.output)
}
