//! A small LDAP server on loopback, whose every operation can fail before or after its effect.
//!
//! It exists for fault injection, which a real server does not offer. It has no TLS, schema entry or access control.

mod ber;
mod session;
mod tree;

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;

use ber::Element;
use session::{Request, Response, Session};
use tree::Tree;

pub use tree::Entry;

/// The DN that may bind, with [`PASSWORD`](crate::PASSWORD).
pub const ADMIN_DN: &str = "cn=admin,dc=example,dc=com";
const SUFFIX: &str = "dc=example,dc=com";

/// A fault for one operation.
#[derive(Clone, Copy, Debug)]
pub enum LdapFault {
    /// It has no effect, and gets this result code.
    Refuse(u8),
    /// It takes effect, and gets this result code. A search returns the first half of its entries.
    FailAfterEffect(u8),
    /// It has no effect, and the connection closes.
    CloseBeforeEffect,
    /// It takes effect, and the connection closes halfway through the response.
    LoseReply,
    /// A write has no effect, and is reported as successful. No client can survive this.
    IgnoreWrite,
}

type DrawFault = Box<dyn FnMut() -> Option<LdapFault> + Send>;

struct ServerState {
    tree: Tree,
    draw_fault: DrawFault,
}

/// A running server, which stops when dropped. It starts with `ou=people`, `ou=former` and `ou=groups`.
pub struct Ldap {
    address: SocketAddr,
    state: Arc<Mutex<ServerState>>,
}

impl Ldap {
    /// Starts a server on a free port.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let state = Arc::new(Mutex::new(ServerState { tree: Tree::default(), draw_fault: Box::new(|| None) }));
        let (address, weak_state) = (listener.local_addr()?, Arc::downgrade(&state));
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| weak_state.strong_count() > 0) {
                let weak_state = weak_state.clone();
                thread::spawn(move || serve_connection(&stream, &weak_state));
            }
        });
        let server = Self { address, state };
        server.put_entry(SUFFIX, &[("objectClass", "domain"), ("dc", "example")]);
        for name in ["people", "former", "groups"] {
            server.put_entry(&format!("ou={name},{SUFFIX}"), &[("objectClass", "organizationalUnit"), ("ou", name)]);
        }
        Ok(server)
    }

    /// Returns `ldap://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("ldap://{}", self.address)
    }

    /// Calls `draw_fault` before each operation.
    pub fn set_faults(&self, draw_fault: impl FnMut() -> Option<LdapFault> + Send + 'static) {
        self.state.lock().draw_fault = Box::new(draw_fault);
    }

    /// Limits each search to `entry_count` entries, over all its pages.
    pub fn set_size_limit(&self, entry_count: usize) {
        self.state.lock().tree.size_limit = Some(entry_count);
    }

    /// Creates or replaces an entry, without validation. A name is repeated for each of its values.
    pub fn put_entry(&self, dn: &str, values: &[(&str, &str)]) {
        let mut entry = Entry { dn: dn.into(), attributes: Default::default() };
        for (name, value) in values {
            entry.attributes.entry(name.to_lowercase()).or_default().push(value.to_string());
        }
        self.state.lock().tree.entries.insert(dn.to_lowercase(), entry);
    }

    /// Changes the entry `dn`, if it exists, as an administrator would. An entry left without attributes is deleted.
    pub fn edit_entry(&self, dn: &str, edit: impl FnOnce(&mut Entry)) {
        let entries = &mut self.state.lock().tree.entries;
        if let Some(entry) = entries.get_mut(&dn.to_lowercase()) {
            edit(entry);
        }
        entries.retain(|_, entry| !entry.attributes.is_empty());
    }

    /// Returns every entry.
    pub fn list_entries(&self) -> Vec<Entry> {
        self.state.lock().tree.entries.values().cloned().collect()
    }
}

impl Drop for Ldap {
    fn drop(&mut self) {
        // Release the state, and then wake the listener, which exits when it finds the state gone.
        self.state = Arc::new(Mutex::new(ServerState { tree: Tree::default(), draw_fault: Box::new(|| None) }));
        let _ = TcpStream::connect(self.address);
    }
}

/// Answers requests in order. Returning closes the connection.
fn serve_connection(mut stream: &TcpStream, state: &Weak<Mutex<ServerState>>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let (mut input, mut session) = (BufReader::new(stream), Session::default());
    loop {
        let request = Request::parse(&Element::read(&mut input)?)?;
        if !request.expects_response() {
            continue;
        }
        let state = state.upgrade()?;
        let ServerState { tree, draw_fault } = &mut *state.lock();
        let fault = draw_fault();
        let mut response = match fault {
            Some(LdapFault::CloseBeforeEffect) => return None,
            Some(LdapFault::Refuse(code)) => Response::from_code(code),
            Some(LdapFault::IgnoreWrite) => session.apply(&mut tree.clone(), &request)?,
            _ => session.apply(tree, &request)?,
        };
        if let Some(LdapFault::FailAfterEffect(code)) = fault {
            response.entries.truncate(response.entries.len() / 2);
            response.code = code;
        }
        let bytes = request.encode_response(response);
        let is_lost = matches!(fault, Some(LdapFault::LoseReply));
        stream.write_all(&bytes[..if is_lost { bytes.len() / 2 } else { bytes.len() }]).ok().filter(|()| !is_lost)?;
    }
}
