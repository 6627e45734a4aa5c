//! What tests share on one machine: the cache, ports and processor time.
//!
//! Claims are file locks, so they hold between test processes and end with their holder, however it dies.

use std::env;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::path::PathBuf;
use std::thread::{available_parallelism, sleep};

use crate::wait::POLL;

/// These ports lie below the range from which the kernel picks, so that no outgoing connection takes a port before its
/// server does.
const PORTS: Range<u16> = 21_000..23_000;

pub(crate) fn cache() -> PathBuf {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || folder("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = folder("TIDELINE_LAB_CACHE")
        .or_else(|| Some(user_cache()?.join("tideline-lab")))
        .expect("there is no home directory: set TIDELINE_LAB_CACHE to a folder for the tests' programs");
    std::path::absolute(cache).expect("the working directory exists")
}

pub(crate) fn lock_file(name: &str) -> File {
    let folder = cache().join("locks");
    fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(name))).unwrap_or_else(|error| {
        panic!("cannot write to {}: {error}; set TIDELINE_LAB_CACHE to another folder", folder.display())
    })
}

fn try_claim(name: &str) -> Option<File> {
    let file = lock_file(name);
    file.try_lock().is_ok().then_some(file)
}

/// A loopback port that nothing listens on, and that no other test takes while this value lives.
pub struct Port {
    pub address: SocketAddr,
    _claim: File,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |number| {
            let _claim = try_claim(&format!("port-{number}"))?;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            TcpListener::bind(address).ok().map(|_| Self { address, _claim })
        };
        PORTS.into_iter().find_map(claim).unwrap_or_else(|| panic!("no loopback port in {PORTS:?} is free"))
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

/// The right to run one control plane. There is one for each core, unless `TIDELINE_LAB_CLUSTERS` says otherwise.
pub(crate) struct Slot {
    _claim: File,
}

impl Slot {
    pub(crate) fn wait() -> Self {
        let slots = match env::var("TIDELINE_LAB_CLUSTERS") {
            Ok(text) => text.parse().expect("TIDELINE_LAB_CLUSTERS must be a number above 0"),
            Err(_) => available_parallelism().unwrap_or(std::num::NonZero::<usize>::MIN),
        };
        loop {
            if let Some(_claim) = (0..slots.get()).find_map(|slot| try_claim(&format!("cluster-{slot}"))) {
                return Self { _claim };
            }
            sleep(POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_not_handed_out_again_while_nothing_listens_on_it() {
        let (first, second) = (Port::reserve(), Port::reserve());
        assert_ne!(first.address, second.address);
    }
}
