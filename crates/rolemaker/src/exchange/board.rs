//! The exchange's keys in the master's store: `/JOB/info/NAME/RANK` for each node, as in Paddle,
//! and `/JOB/roster` for the list that the nodes have agreed on.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::StatusCode;
use tokio::net::TcpListener;

use super::roster::Node;
use crate::kv::{KvClient, KvError, KvServer, escape, refused_token};

const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// Paddle's name for the store's host, which sorts it first.
const HOST_KEY: &str = "aaaaaa";

pub(super) struct Board {
    client: KvClient,
    job: String,
    is_hosting: bool,
}

impl Board {
    pub fn new(master: &str, job_id: &str, token: Option<&str>) -> Board {
        let mut client = KvClient::new(master.to_owned(), REQUEST_DEADLINE);
        client.token = token.map(str::to_owned);
        Board { client, job: format!("/{}", escape(job_id)), is_hosting: false }
    }

    /// A store may outlive a run. What a living node would put back is deleted, so only that returns.
    pub async fn forget_what_may_be_stale(&mut self) -> Result<(), KvError> {
        if self.read("/healthy").await?.is_empty() {
            return Err(KvError::Refused(StatusCode::NOT_FOUND));
        }
        self.client.delete(&self.roster_key()).await?;
        for (key, entry) in self.read(&self.info_prefix()).await? {
            if serde_json::from_str(&entry).is_ok_and(|node: Node| node.posts_again) {
                self.client.delete(&key).await?;
            }
        }
        Ok(())
    }

    pub async fn post(&mut self, own: &Node) -> Result<(), KvError> {
        let name = if self.is_hosting && own.rank < 0 { HOST_KEY.into() } else { own.key() };
        let key = format!("{}{}/{}", self.info_prefix(), escape(&name), own.rank);
        self.client.put(&key, serde_json::json!(own).to_string().into()).await
    }

    /// The nodes that have posted, in the order of their keys.
    pub async fn listing(&mut self) -> Result<Vec<Node>, KvError> {
        let entries = self.read(&self.info_prefix()).await?;
        let nodes = entries.iter().map(|(key, entry)| {
            serde_json::from_str(entry)
                .map_err(|error| KvError::Unusable(format!("{key} is not a node's entry: {error}")))
        });
        nodes.collect()
    }

    pub async fn agreed(&mut self) -> Result<Option<Vec<Node>>, KvError> {
        let key = self.roster_key();
        Ok(self.read(&key).await?.get(&key).and_then(|nodes| serde_json::from_str(nodes).ok()))
    }

    pub async fn offer(&mut self, nodes: &[Node]) -> Result<(), KvError> {
        self.client.put(&self.roster_key(), serde_json::json!(nodes).to_string().into()).await
    }

    pub fn explain(&self, refusal: KvError) -> String {
        let endpoint = self.client.endpoint().to_owned();
        let reason = match refusal {
            KvError::Refused(StatusCode::UNAUTHORIZED) => return refused_token(&endpoint),
            KvError::Refused(status) => format!("it answered {status}"),
            KvError::NoReply(reason) | KvError::Unusable(reason) => reason,
        };
        format!(
            "cannot use the master at {endpoint}: {reason}; give PADDLE_MASTER (--master) a free \
             port, or that of a store in the prefix dialect"
        )
    }

    /// Every key under `prefix`, with its value.
    async fn read(&mut self, prefix: &str) -> Result<BTreeMap<String, String>, KvError> {
        let mut reply = self.client.get(prefix).await;
        if matches!(reply, Err(KvError::NoReply(_))) && self.begin_hosting().await {
            reply = self.client.get(prefix).await;
        }
        let Some(body) = reply? else { return Ok(BTreeMap::new()) };
        serde_json::from_slice(&body)
            .map_err(|error| KvError::Unusable(format!("its reply is not a listing: {error}")))
    }

    /// Binding succeeds only on the master's machine, and for one node there.
    async fn begin_hosting(&mut self) -> bool {
        let Ok(listener) = TcpListener::bind(self.client.endpoint()).await else { return false };
        tokio::spawn(KvServer::prefix().with_token(self.client.token.as_deref()).serve(listener));
        self.is_hosting = true;
        true
    }

    fn info_prefix(&self) -> String {
        format!("{}/info/", self.job)
    }

    fn roster_key(&self) -> String {
        format!("{}/roster", self.job)
    }
}
