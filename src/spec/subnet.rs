//! A range of IPv4 addresses.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Subnet {
    first: Ipv4Addr,
    prefix: u32,
}

impl Subnet {
    /// The one that holds `address`.
    pub fn new(address: Ipv4Addr, prefix: u32) -> Self {
        let prefix = prefix.min(32);
        Self { first: (address.to_bits() & u32::MAX.unbounded_shl(32 - prefix)).into(), prefix }
    }

    pub fn prefix(self) -> u32 {
        self.prefix
    }

    pub fn nth(self, offset: u32) -> Ipv4Addr {
        (self.first.to_bits() | offset & u32::MAX.unbounded_shr(self.prefix)).into()
    }

    pub fn last(self) -> Ipv4Addr {
        self.nth(u32::MAX)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        Self::new(address, self.prefix) == self
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.contains(other.first) || other.contains(self.first)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.prefix)
    }
}

impl FromStr for Subnet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (address, prefix) = text.split_once('/').ok_or("it has no prefix length")?;
        let prefix = prefix.parse().ok().filter(|prefix| *prefix <= 32).ok_or("its prefix length is not 0 to 32")?;
        Ok(Self::new(address.parse().map_err(|_| "it has no IPv4 address")?, prefix))
    }
}

impl TryFrom<String> for Subnet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Subnet> for String {
    fn from(subnet: Subnet) -> Self {
        subnet.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_holds_what_its_prefix_says() {
        let [all, some, one] =
            ["1.2.3.4/0", "10.96.17.3/20", "10.96.31.255/32"].map(|it| it.parse::<Subnet>().unwrap());
        assert_eq!([all, some].map(|it| it.to_string()), ["0.0.0.0/0", "10.96.16.0/20"]);
        assert_eq!((some.last(), some.nth(10)), (one.last(), Ipv4Addr::new(10, 96, 16, 10)));
        assert!(one.overlaps(some) && all.overlaps(one) && !some.contains(Ipv4Addr::new(10, 96, 32, 0)));
    }
}
