//! Decides where a request may go. It does no I/O: it is given the URL, and the addresses that its host has.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use depute_config::{Access, patterns::HostPattern};
use depute_llm::ToolPolicy;
use ipnet::IpNet;
use url::{Host, Url};

const MAX_URL_BYTES: usize = 8 << 10;

/// Networks within a site. Any name may lead there that a rule names.
const PRIVATE: &str = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 fc00::/7 fec0::/10";
/// IANA's other ranges for special purposes, and the clouds' services for a machine's credentials that lie elsewhere.
const SPECIAL: &str = "0.0.0.0/8 169.254.0.0/16 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.51.100.0/24 \
    203.0.113.0/24 224.0.0.0/3 100.100.100.200/32 168.63.129.16/32 fd00:ec2::/32 fd20:ce::/32 2001::/23 2001:db8::/32 \
    2002::/16 3fff::/20";
/// All of IPv6 that is in public use.
const GLOBAL: &str = "0.0.0.0/0 2000::/3";

/// Whom an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Zone {
    Public,
    Private,
    Loopback,
    Special,
}

impl Zone {
    fn of(address: IpAddr) -> Self {
        static ZONES: LazyLock<Vec<(IpNet, Zone)>> = LazyLock::new(|| {
            let zones = [(SPECIAL, Zone::Special), (PRIVATE, Zone::Private), (GLOBAL, Zone::Public)];
            let networks = |(list, zone): (&'static str, _)| {
                list.split_whitespace().flat_map(str::parse).map(move |it| (it, zone))
            };
            zones.into_iter().flat_map(networks).collect()
        });
        match ZONES.iter().find(|(network, _)| network.contains(&address)) {
            _ if address.is_loopback() => Self::Loopback,
            Some((_, zone)) => *zone,
            None => Self::Special,
        }
    }
}

/// The IPv4 address that an IPv6 one leads to, if it is mapped or translated by NAT64. Any other stays as it is.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(long) if long.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
            Ipv4Addr::from_bits(long.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

/// A URL that could be fetched.
#[derive(Clone, Debug)]
pub(super) struct Target {
    url: Url,
    port: u16,
}

impl Target {
    /// The parser gives each host one spelling, so `0x7f.1` and `2130706433` are `127.0.0.1` from here on.
    pub(super) fn new(mut url: Url) -> Result<Self, String> {
        let port = url.port_or_known_default().filter(|_| ["http", "https"].contains(&url.scheme()));
        let port = port.ok_or("only `http` and `https` can be fetched")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL may hold no user name or password".into());
        }
        url.set_fragment(None);
        if url.as_str().len() > MAX_URL_BYTES {
            Err("the URL is longer than 8 KiB".into())
        } else {
            Ok(Self { url, port })
        }
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn host(&self) -> HostPattern {
        HostPattern::exact(self.url.host_str().unwrap_or_default(), self.port)
    }

    /// What the rules say of its host, before that is looked up.
    pub(super) fn verdict(&self, policy: &ToolPolicy) -> Access {
        match policy.opens_host(&self.host()) {
            Access::Ask => policy.on_host(&self.host()).min(Access::Ask),
            Access::Allow | Access::Deny => policy.on_host(&self.host()),
        }
    }

    /// Whether the request may go by way of the user's proxy. A proxy looks the name up again, and nobody checks what
    /// it finds. So it gets only names that a rule vouches for, and that lead nowhere but to public addresses here.
    pub(super) fn may_use_proxy(&self, policy: &ToolPolicy, found: &[IpAddr]) -> bool {
        let is_open =
            |&address: &IpAddr| Zone::of(unwrapped(address)) == Zone::Public && self.admits(policy, address).is_ok();
        policy.opens_host(&self.host()) != Access::Deny && found.iter().all(is_open)
    }

    /// Whether to connect to one of its host's addresses, once the [`verdict`](Self::verdict) has been met.
    pub(super) fn admits(&self, policy: &ToolPolicy, address: IpAddr) -> Result<(), String> {
        let address = unwrapped(address);
        let by_number = HostPattern::exact(&address.to_string(), self.port);
        if by_number != self.host() && policy.on_address(&by_number) != Access::Allow {
            return Err(format!("it leads to {address}, which a rule holds back"));
        }
        let is_named = policy.opens_host(&self.host()) != Access::Deny;
        let name = match self.url.host() {
            Some(Host::Domain(name)) => Some(name.trim_end_matches('.')),
            _ => None,
        };
        // Whoever owns a name decides where it leads, so a name alone does not open this machine or its cloud.
        let opening_name = match Zone::of(address) {
            Zone::Public => return Ok(()),
            Zone::Private => name,
            Zone::Loopback => name.filter(|name| *name == "localhost" || name.ends_with(".localhost")),
            Zone::Special => None,
        };
        let host_would_open = opening_name.is_some() || by_number == self.host();
        if (is_named && host_would_open) || policy.opens_host(&by_number) == Access::Allow {
            return Ok(());
        }
        let rule = opening_name.map_or_else(|| address.to_string(), str::to_owned);
        Err(format!("{address} is not a public address; the user can open it with `--allow 'web_fetch({rule})'`"))
    }
}

#[cfg(test)]
mod tests {
    use depute_config::{ToolRule, ToolRules};

    use super::*;

    fn policy(allowed: &str, denied: &str) -> ToolPolicy {
        let rules = |list: &str| {
            list.split_whitespace().map(|host| format!("web_fetch({host})").parse().unwrap()).collect::<Vec<ToolRule>>()
        };
        let rules = ToolRules::default().then(Access::Deny, rules(denied)).then(Access::Allow, rules(allowed));
        ToolPolicy::of(&crate::web::spec(), &rules)
    }

    fn target(host: &str) -> Target {
        Target::new(format!("http://{host}/").parse().unwrap()).unwrap()
    }

    fn reaches(policy: &ToolPolicy, host: &str, address: &str) -> bool {
        let target = target(host);
        target.verdict(policy) == Access::Allow && target.admits(policy, address.parse().unwrap()).is_ok()
    }

    #[test]
    fn every_listed_network_is_one() {
        assert!(
            [PRIVATE, SPECIAL, GLOBAL]
                .iter()
                .flat_map(|it| it.split_whitespace())
                .all(|it| it.parse::<IpNet>().is_ok())
        );
    }

    #[test]
    fn the_bare_rule_and_a_wildcard_reach_only_public_addresses() {
        let closed = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 169.254.1.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::7f00:1 64:ff9b::a00:1 2002:7f00:1:: fe80::1 fd00::1 ff02::1";
        for policy in [policy("*", ""), policy("*.example", "")] {
            for address in closed.split_whitespace() {
                assert!(!reaches(&policy, "a.example", address), "{address}");
            }
            for address in ["93.184.215.14", "172.32.0.1", "2606:2800::1", "64:ff9b::5db8:d70e"] {
                assert!(reaches(&policy, "a.example", address), "{address}");
            }
        }
    }

    #[test]
    fn every_spelling_of_an_address_meets_the_same_rules() {
        for host in
            ["127.0.0.1", "127.1", "0x7f.1", "2130706433", "0177.0.0.1", "[::ffff:7f00:1]", "127.0.0.1.", "①②⑦.0.0.1"]
        {
            assert!(reaches(&policy("127.0.0.1", ""), host, "127.0.0.1"), "{host}");
            assert!(!reaches(&policy("*", ""), host, "127.0.0.1"), "{host}");
            assert_eq!(target(host).verdict(&policy("*", "127.0.0.1")), Access::Deny, "{host}");
        }
    }

    #[test]
    fn a_name_opens_a_private_network_but_not_this_machine_or_its_link() {
        let named = policy("wiki.example localhost:3000", "10.0.0.9");
        assert!(reaches(&named, "wiki.example", "10.0.0.7") && reaches(&named, "localhost:3000", "::1"));
        assert!(!reaches(&named, "localhost:22", "::1"));
        for address in ["127.0.0.1", "169.254.1.1", "fd00:ec2::1", "10.0.0.9"] {
            assert!(!reaches(&named, "wiki.example", address), "{address}");
        }
        assert!(reaches(&policy("wiki.example 127.0.0.1", ""), "wiki.example", "127.0.0.1"));
    }

    #[test]
    fn a_proxy_gets_only_a_named_host_with_no_closed_address() {
        let may = |allowed, found: &[IpAddr]| target("a.example").may_use_proxy(&policy(allowed, ""), found);
        let (public, private) = ([93, 184, 215, 14].into(), [10, 0, 0, 1].into());
        assert!(may("a.example", &[public]) && may("a.example", &[]));
        assert!(!may("*", &[public]) && !may("*.example", &[]) && !may("a.example", &[public, private]));
    }

    #[test]
    fn other_schemes_and_credentials_are_refused() {
        for url in ["file:///etc/passwd", "ftp://a.example", "data:,a", "http://a.example@b.example"] {
            assert!(Target::new(url.parse().unwrap()).is_err(), "{url}");
        }
    }
}
