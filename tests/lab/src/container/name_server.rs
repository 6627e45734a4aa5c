//! A DNS server that knows one name, so that a container must look up its endpoints as it would in a cluster.

use std::net::Ipv4Addr;

use tokio::net::UdpSocket;
use tokio::task::JoinHandle;

use crate::host::Port;
use crate::web::RUNTIME;

const HEADER_LENGTH: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];
const NO_SUCH_NAME: u8 = 3;

pub struct NameServer {
    pub(super) address: Ipv4Addr,
    server: JoinHandle<std::io::Result<()>>,
    _claim: Port,
}

impl NameServer {
    /// The name that resolves to 127.0.0.1.
    pub const LOOPBACK: &str = "aws.lab.test";

    pub fn start() -> Self {
        // A resolver asks port 53 only. So each server takes a loopback address of its own, made from a port's number.
        let _claim = Port::reserve();
        let [high, low] = _claim.address.port().to_be_bytes();
        let address = Ipv4Addr::new(127, 53, high, low);
        let socket = std::net::UdpSocket::bind((address, 53))
            .unwrap_or_else(|error| panic!("cannot serve DNS on {address}, which needs root: {error}"));
        socket.set_nonblocking(true).expect("the socket is open");
        let server = RUNTIME.spawn(async {
            let (socket, mut query) = (UdpSocket::from_std(socket)?, [0; 512]);
            loop {
                let (length, client) = socket.recv_from(&mut query).await?;
                if let Some(reply) = answer(&query[..length]) {
                    socket.send_to(&reply, client).await?;
                }
            }
        });
        Self { address, server, _claim }
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// The layout of the messages is in RFC 1035, section 4.1.
fn answer(query: &[u8]) -> Option<Vec<u8>> {
    let after_header = query.get(HEADER_LENGTH..)?;
    let name_length = after_header.iter().position(|&byte| byte == 0)?;
    let question = after_header.get(..name_length + 5)?;
    let labels = NameServer::LOOPBACK.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
    let is_known = labels.eq(question[..name_length].iter().copied());
    let has_address = is_known && question[name_length + 1..].starts_with(&TYPE_A);

    let flags = [0x81, 0x80 | if is_known { 0 } else { NO_SUCH_NAME }];
    let counts = [0, 1, 0, u8::from(has_address), 0, 0, 0, 0];
    let mut reply = [&query[..2], &flags, &counts, question].concat();
    if has_address {
        // The record repeats the question's name, type and class, and may not be cached.
        let (time_to_live, length) = ([0; 4], [0, 4]);
        reply.extend([question, &time_to_live, &length, &Ipv4Addr::LOCALHOST.octets()].concat());
    }
    Some(reply)
}
