//! Gets one document, and puts each redirect and each address on the way to the guard.

use std::net::{IpAddr, SocketAddr};

use depute_config::Access;
use depute_http::reqwest::{self, Response, header};
use depute_llm::ToolPolicy;
use mime::Mime;
use url::{Host, Url};

use super::guard::Target;

const MAX_REDIRECTS: usize = 10;
/// Counted after decompression, which stops here too.
pub(super) const MAX_BODY_BYTES: usize = 8 << 20;
const ACCEPTED: &str = "text/markdown, text/html;q=0.9, */*;q=0.5";

pub(super) struct Download {
    /// Where it was found, after any redirects.
    pub(super) url: Url,
    pub(super) status: reqwest::StatusCode,
    pub(super) content_type: Option<Mime>,
    pub(super) body: Vec<u8>,
    /// Whether the body went on past [`MAX_BODY_BYTES`].
    pub(super) is_cut: bool,
}

/// Gets `first`, for a call that has whatever approval its verdict asked for. The error is the cause.
pub(super) async fn download(first: &Target, policy: &ToolPolicy) -> Result<Download, String> {
    if first.verdict(policy) == Access::Deny {
        return Err(format!("the rules do not allow its host. {policy}"));
    }
    let mut target = first.clone();
    for _ in 0..=MAX_REDIRECTS {
        let on_the_way = |why| {
            let is_first = target.url() == first.url();
            if is_first { why } else { format!("it redirects to {:.500}, and {why}", target.url().as_str()) }
        };
        // An approval is for the host that the person saw.
        match target.verdict(policy) {
            _ if target.host() == first.host() => {}
            Access::Allow => {}
            Access::Ask => return Err(on_the_way("that needs an approval of its own: fetch it".into())),
            Access::Deny => return Err(on_the_way(format!("the rules do not allow that host. {policy}"))),
        }
        let response = request(&target, policy).await.map_err(on_the_way)?;
        let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let Some(location) = location else { return receive(response).await };
        let next = target.url().join(&String::from_utf8_lossy(location.as_bytes()));
        let next = next.map_err(|error| error.to_string()).and_then(Target::new);
        target = next.map_err(|why| format!("its redirect cannot be followed: {why}"))?;
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times"))
}

async fn request(target: &Target, policy: &ToolPolicy) -> Result<Response, String> {
    let (found, lookup_error) = match look_up(target).await {
        Ok(found) => (found, None),
        // Behind a proxy, this machine may know no outside names.
        Err(error) => (Vec::new(), Some(format!("its host cannot be found ({error})"))),
    };
    let verdicts: Vec<_> =
        found.iter().map(|&it| target.admits(policy, it).map(|()| SocketAddr::new(it, target.port()))).collect();
    let admitted: Vec<_> = verdicts.iter().flatten().copied().collect();
    if let (Some(Err(why)), []) = (verdicts.first(), admitted.as_slice()) {
        return Err(why.clone());
    }
    // The client is told the addresses that were checked, so a second lookup cannot lead it elsewhere.
    let mut client =
        depute_http::client_builder().resolve_to_addrs(target.url().host_str().unwrap_or_default(), &admitted);
    if !target.may_use_proxy(policy, &found) {
        client = client.no_proxy();
    }
    let request = client.build().map_err(|error| explain(&error))?.get(target.url().clone());
    let response = request.header(header::ACCEPT, ACCEPTED).send().await;
    response.map_err(|error| lookup_error.unwrap_or_else(|| explain(&error)))
}

async fn look_up(target: &Target) -> std::io::Result<Vec<IpAddr>> {
    Ok(match target.url().host() {
        Some(Host::Domain(name)) => tokio::net::lookup_host((name, target.port())).await?.map(|it| it.ip()).collect(),
        Some(Host::Ipv4(address)) => vec![address.into()],
        Some(Host::Ipv6(address)) => vec![address.into()],
        None => Vec::new(),
    })
}

async fn receive(mut response: Response) -> Result<Download, String> {
    let content_type = response.headers().get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok()?.parse().ok());
    let mut body = Vec::new();
    while body.len() <= MAX_BODY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(|error| explain(&error))?
    {
        body.extend_from_slice(&chunk);
    }
    let is_cut = body.len() > MAX_BODY_BYTES;
    body.truncate(MAX_BODY_BYTES);
    Ok(Download { url: response.url().clone(), status: response.status(), content_type, body, is_cut })
}

/// The innermost cause, since the outer ones say only that a request failed.
fn explain(error: &reqwest::Error) -> String {
    format!("the request failed: {:.500}", depute_http::causes(error).last().unwrap_or(error).to_string())
}
