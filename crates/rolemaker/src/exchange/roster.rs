//! What the nodes tell one another, and the cluster that it adds up to.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::PeerExchange;
use crate::{Ports, endpoint};

/// One node's entry, in the JSON of Paddle's launcher.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Node {
    pub name: String,
    /// Negative if the node has none.
    pub rank: i64,
    servers: Vec<String>,
    trainers: Vec<String>,
    #[serde(default)]
    dtype: String,
    /// On the first node, the port of the job's store on server 0's machine; 0 for server 0's own.
    #[serde(default)]
    gloo_port: u16,
    /// Whether the node would post this again if it vanished. Paddle's entries lack it.
    #[serde(default)]
    pub posts_again: bool,
}

/// The cluster that an exchange arrived at. Until it is dropped, this node's ports stay reserved
/// and restarted nodes are told the same.
pub struct Roster {
    /// Every server's `host:port`, by index.
    pub servers: Vec<String>,
    /// Every trainer's `host:port`, by index.
    pub trainers: Vec<String>,
    /// The servers that this node runs.
    pub own_servers: Range<usize>,
    /// The trainers that this node runs.
    pub own_trainers: Range<usize>,
    /// The port at which server 0 is to host the job's store, if the first node names one.
    pub store_port: Option<u16>,
    _ports: Ports,
    _keeper: oneshot::Sender<()>,
}

impl Node {
    pub fn new(exchange: &PeerExchange, host: &str, ports: &[u16]) -> Node {
        let mut servers: Vec<_> = ports.iter().map(|port| format!("{host}:{port}")).collect();
        let trainers = servers.split_off(exchange.servers);
        // The port tells apart the nodes of one machine.
        let first_port = ports.first().copied().unwrap_or(0);
        Node {
            name: format!("{}-{first_port}", endpoint::host_name()),
            rank: exchange.rank.map_or(-1, |rank| rank as i64),
            gloo_port: if servers.is_empty() { 0 } else { first_port },
            servers,
            trainers,
            dtype: "cpu".into(),
            posts_again: true,
        }
    }

    /// Unique, even among machines of one name.
    pub fn key(&self) -> String {
        let first = self.servers.iter().chain(&self.trainers).next();
        format!("{}-{}", self.name, first.map_or("", |first| endpoint::host_of(first)))
    }
}

/// Sorts by rank the nodes that have one, which must be all or none.
pub(super) fn in_order(mut nodes: Vec<Node>) -> Result<Vec<Node>, String> {
    nodes.sort_by_key(|node| node.rank.max(-1));
    let ranks: Vec<i64> = nodes.iter().map(|node| node.rank).collect();
    if ranks.iter().all(|&rank| rank < 0) || ranks.iter().copied().eq(0..nodes.len() as i64) {
        return Ok(nodes);
    }
    Err(format!(
        "the nodes' ranks are {ranks:?}; give each its own PADDLE_RANK (--rank) from 0, or none any"
    ))
}

impl Roster {
    pub(super) fn new(
        mut nodes: Vec<Node>,
        own: &Node,
        ports: Ports,
        keeper: oneshot::Sender<()>,
    ) -> Result<Roster, String> {
        let place = take_place(&mut nodes, own)?;
        let (servers, own_servers) = joined(&nodes, place, |node| &node.servers)?;
        let (trainers, own_trainers) = joined(&nodes, place, |node| &node.trainers)?;
        if servers.is_empty() || trainers.is_empty() {
            return Err(format!(
                "the nodes run {} servers and {} trainers, and a job needs both; set \
                 PADDLE_SERVER_NUM (--server-num) on some and PADDLE_TRAINER_NUM on others",
                servers.len(),
                trainers.len()
            ));
        }
        let store_port = Some(nodes[0].gloo_port).filter(|&port| port != 0);
        let (_ports, _keeper) = (ports, keeper);
        Ok(Roster { servers, trainers, own_servers, own_trainers, store_port, _ports, _keeper })
    }
}

/// Nobody dials a trainer, so it may come back at another address, or join as one more.
fn take_place(nodes: &mut Vec<Node>, own: &Node) -> Result<usize, String> {
    let is_same = |node: &Node| node.servers == own.servers && node.trainers == own.trainers;
    if let Some(place) = nodes.iter().position(is_same) {
        return Ok(place);
    }
    if let Some(server) = own.servers.first() {
        return Err(format!(
            "the job is under way with no server at {server}; a restarted server needs its old \
             address or name, so give it one in POD_IP (--host), or restart every node"
        ));
    }
    let namesake = nodes.iter().position(|node| node.name == own.name && node.servers.is_empty());
    match namesake {
        Some(place) => nodes[place] = own.clone(),
        None => nodes.push(own.clone()),
    }
    Ok(namesake.unwrap_or(nodes.len() - 1))
}

/// The nodes' lists end to end, and where in that the list of the node at `place` lies.
fn joined(
    nodes: &[Node],
    place: usize,
    list: impl Fn(&Node) -> &Vec<String>,
) -> Result<(Vec<String>, Range<usize>), String> {
    let all = nodes.iter().flat_map(&list).map(|text| endpoint::parse(text));
    let all = all.collect::<Result<_, _>>().map_err(|why| format!("in a node's entry, {why}"))?;
    let start = nodes[..place].iter().map(|node| list(node).len()).sum();
    Ok((all, start..start + list(&nodes[place]).len()))
}
