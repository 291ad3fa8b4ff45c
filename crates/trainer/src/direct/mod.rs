//! The client of direct servers, for gradients that are computed elsewhere.

mod links;
mod spread;

use std::collections::BTreeMap;

use oarlock_table::{KeyIndex, ShardMap};
use oarlock_wire::Failure;
use oarlock_wire::proto::direct::ask::Request;
use oarlock_wire::proto::direct::{
    Answer, Create, Definition, Describe, Install, Load, Membership, Part, Parts, Push,
};

pub use self::links::DirectLinks;
use self::links::{Links, Unanswered};
use self::spread::Spread;
pub use self::spread::{Pulled, Values};

/// How often to ask again when a round closes between two servers' answers.
const ATTEMPTS: usize = 1000;

pub struct DirectClient {
    links: Links,
    membership: Option<Membership>,
    known: BTreeMap<String, Definition>,
    /// Those that this client has asked for, which `load` keeps.
    created: BTreeMap<String, Definition>,
    shards: ShardMap,
    index: KeyIndex,
}

impl DirectClient {
    /// Blocks until every server has answered. With no `membership`, pushes are applied on arrival.
    pub fn connect(links: DirectLinks, membership: Option<Membership>) -> Result<Self, Failure> {
        let (known, created) = Default::default();
        let (shards, index) = (ShardMap::even(links.addresses.len()), KeyIndex::default());
        Ok(Self { links: Links::connect(links)?, membership, known, created, shards, index })
    }

    /// The servers' updates, as of the last answer.
    pub fn updates(&self) -> u64 {
        self.links.updates
    }

    /// `initial` is a dense table's values, if it turns out to be new.
    pub fn create(&mut self, definition: Definition, initial: &[f32]) -> Result<(), Failure> {
        let keys = definition.is_sparse.then_some(&[][..]);
        let spread = Spread::new(&definition, keys, &self.shards, &mut self.index)?;
        let parts = spread
            .divide(Values { name: &definition.name, keys, shows: None, values: initial }, true)?;
        let create = |part: Part| {
            Request::Create(Create { definition: Some(definition.clone()), initial: part.values })
        };
        self.ask_server_0_first(parts.into_iter().map(create))?;
        self.known.insert(definition.name.clone(), definition.clone());
        self.created.insert(definition.name.clone(), definition);
        Ok(())
    }

    /// The tables that every server has.
    pub fn definitions(&mut self) -> Result<Vec<Definition>, Failure> {
        let answers = self.ask_in_step(|_| Request::Describe(Describe {}))?;
        let is_everywhere = |table: &&Definition| {
            answers
                .iter()
                .all(|answer| answer.definitions.iter().any(|other| other.name == table.name))
        };
        let tables = answers[0].definitions.iter().filter(is_everywhere);
        self.known = tables.map(|table| (table.name.clone(), table.clone())).collect();
        Ok(self.known.values().cloned().collect())
    }

    pub fn definition(&mut self, name: &str) -> Result<Definition, Failure> {
        if !self.known.contains_key(name) {
            self.definitions()?;
        }
        self.known.get(name).cloned().ok_or_else(|| {
            let names = Vec::from_iter(self.known.keys().map(String::as_str)).join(", ");
            Failure::usage(format!(
                "there is no table `{name}`; create it first. The servers have [{names:.500}]"
            ))
        })
    }

    /// All of it is from between the same two rounds.
    pub fn pull(&mut self, wanted: &[(&str, Option<&[u64]>)]) -> Result<Vec<Pulled>, Failure> {
        let spreads = wanted.iter().map(|&(name, keys)| self.spread(name, keys));
        let spreads: Vec<Spread> = spreads.collect::<Result<_, _>>()?;
        let parts = |server| spreads.iter().map(|spread| spread.keys_for(server)).collect();
        let answers = self.ask_in_step(|server| Request::Pull(Parts { parts: parts(server) }))?;
        let join = |(at, spread): (usize, Spread)| {
            spread.join(answers.iter().map(|answer| answer.values.get(at)))
        };
        let pulled = spreads.into_iter().enumerate().map(join).collect::<Option<_>>();
        pulled.ok_or_else(|| Failure::other("a server sent values that do not fit their table"))
    }

    /// Blocks until the update is made, and gives whether these gradients are in it. They count as
    /// computed from the newest weights that this client has heard of.
    pub fn push(&mut self, gradients: &[Values], rate_factor: f32) -> Result<bool, Failure> {
        if !(0.0..f32::INFINITY).contains(&rate_factor) {
            return Err(Failure::usage(format!(
                "`rate_factor` is {rate_factor}; it must be 0 or more"
            )));
        }
        let membership = self.membership;
        let push = |parts| Request::Push(Push { parts, rate_factor, membership });
        let mut requests =
            Vec::from_iter(self.divide(gradients, false)?.into_iter().map(push).enumerate());
        let number = self.links.new_ticket();
        if membership.is_some() {
            self.links.ask(number, requests.split_off(1), false)?;
        }
        match self.links.ask(number, requests, membership.is_some()) {
            Ok(answers) => Ok(answers[0].is_counted),
            Err(Unanswered::Late(failure)) => Err(self.naming_the_absent(failure)),
            Err(Unanswered::Failed(failure)) => Err(failure),
        }
    }

    pub fn set(&mut self, values: &[Values]) -> Result<(), Failure> {
        let parts = self.divide(values, true)?;
        // The other servers must first apply the last round, which may touch the same weights.
        self.definitions()?;
        self.links.ask_all(parts.into_iter().map(|parts| Request::Set(Parts { parts }))).map(drop)
    }

    pub fn save(&mut self, folder: &str) -> Result<(), Failure> {
        let tables = self.definitions()?.len() as u32;
        let answers = self.ask_in_step(|_| Request::Write(folder.into()))?;
        let parts = answers.iter().map(|answer| answer.written.unwrap_or_default()).collect();
        let (version, updates) = (self.links.round.version, self.links.updates);
        let install = Install { folder: folder.into(), parts, tables, version, updates };
        self.links.ask_all([Request::Install(install)]).map(drop)
    }

    pub fn load(&mut self, folder: &str) -> Result<(), Failure> {
        let load =
            Load { folder: folder.into(), definitions: self.created.values().cloned().collect() };
        self.ask_server_0_first(vec![Request::Load(load); self.links.servers()])?;
        self.definitions().map(drop)
    }

    fn spread(&mut self, name: &str, keys: Option<&[u64]>) -> Result<Spread, Failure> {
        Spread::new(&self.definition(name)?, keys, &self.shards, &mut self.index)
    }

    /// By server, and then in order of name.
    fn divide(&mut self, tables: &[Values], keeps_last: bool) -> Result<Vec<Vec<Part>>, Failure> {
        let mut by_server = vec![Vec::new(); self.links.servers()];
        for (name, table) in BTreeMap::from_iter(tables.iter().map(|table| (table.name, *table))) {
            let parts = self.spread(name, table.keys)?.divide(table, keeps_last)?;
            by_server.iter_mut().zip(parts).for_each(|(list, part)| list.push(part));
        }
        Ok(by_server)
    }

    /// What it refuses then changes nothing anywhere.
    fn ask_server_0_first(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<(), Failure> {
        let (mut first, number) =
            (Vec::from_iter(requests.into_iter().enumerate()), self.links.new_ticket());
        let rest = first.split_off(1);
        self.links.ask(number, first, false)?;
        Ok(self.links.ask(number, rest, false).map(drop)?)
    }

    /// Asks every server, until all answer from the same round.
    fn ask_in_step(&mut self, request: impl Fn(usize) -> Request) -> Result<Vec<Answer>, Failure> {
        for _ in 0..ATTEMPTS {
            let answers = self.links.ask_all((0..self.links.servers()).map(&request))?;
            let version = |answer: &Answer| answer.round.as_ref().map(|round| round.version);
            if answers.iter().all(|answer| version(answer) == version(&answers[0])) {
                return Ok(answers);
            }
        }
        Err(Failure::other(
            "the servers never answered from the same round; if a `load` failed, call it again",
        ))
    }

    fn naming_the_absent(&mut self, failure: Failure) -> Failure {
        let Some((membership, answers)) =
            self.membership.zip(self.links.ask_all([Request::Describe(Describe {})]).ok())
        else {
            return failure;
        };
        let absent = (0..membership.workers).filter(|worker| !answers[0].reported.contains(worker));
        let absent = Vec::from_iter(absent.map(|worker| format!("worker {worker}"))).join(", ");
        Failure::other(format!(
            "{failure}: the round needs {} of {}, and lacks {absent:.500}",
            membership.quorum, membership.workers
        ))
    }
}
