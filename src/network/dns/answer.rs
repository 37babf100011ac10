//! From a query's bytes to those of its answer.

use simple_dns::rdata::{A, CNAME, OPT, PTR, RData, SOA, SRV};
use simple_dns::{
    CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE, header_buffer,
};

use super::zone::{Found, Record, Zone};

/// Short, so that a client which caches follows a headless Service's pods.
const TTL: u32 = 5;
const HEADER_BYTES: usize = 12;
const PLAIN_UDP_BYTES: usize = 512;
/// What fits any path without fragments.
const MAX_UDP_BYTES: u16 = 1232;
const MAX_QUERY_BYTES: usize = 1232;
/// ExternalNames may lead to each other.
const MAX_ALIASES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub enum Outcome {
    Answer(Vec<u8>),
    /// It is no query.
    Silence,
    Forward(Forward),
}

/// A query for the host's servers, and what to do with their answer.
pub struct Forward {
    pub query: Vec<u8>,
    reply: Box<Reply>,
}

struct Reply {
    packet: Packet<'static>,
    max_bytes: usize,
    /// A type such as TLSA, which simple-dns refuses. `NULL` stands in for it.
    unknown_type: Option<[u8; 2]>,
}

/// The first question's. It follows the name's labels, each of which begins with its length.
fn type_in(message: &mut [u8]) -> Option<&mut [u8; 2]> {
    let mut at = HEADER_BYTES;
    while let length @ 1.. = *message.get(at).filter(|length| **length < 64)? {
        at += 1 + usize::from(length);
    }
    message.get_mut(at + 1..)?.first_chunk_mut()
}

fn name(text: &str) -> Name<'static> {
    Name::new_unchecked(text).into_owned()
}

fn failure(id: u16, code: RCODE) -> Outcome {
    let mut reply = Packet::new_reply(id);
    *reply.rcode_mut() = code;
    reply.build_bytes_vec().map_or(Outcome::Silence, Outcome::Answer)
}

impl Reply {
    fn to(query: &Packet, question: &Question, transport: Transport) -> Self {
        let mut packet = Packet::new_reply(query.id());
        packet.set_flags(PacketFlag::RECURSION_AVAILABLE);
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            packet.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        packet.questions.push(question.clone().into_owned());
        *packet.opt_mut() =
            query.opt().map(|_| OPT { opt_codes: Vec::new(), udp_packet_size: MAX_UDP_BYTES, version: 0 });
        let offered = query.opt().map_or(0, |opt| opt.udp_packet_size.min(MAX_UDP_BYTES));
        let max_bytes = if transport == Transport::Tcp { u16::MAX.into() } else { PLAIN_UDP_BYTES.max(offered.into()) };
        Self { packet, max_bytes, unknown_type: None }
    }

    fn with_true_type(&self, mut message: Vec<u8>) -> Vec<u8> {
        if let Some((code, asked)) = type_in(&mut message).zip(self.unknown_type) {
            *code = asked;
        }
        message
    }

    fn add(&mut self, owner: &Name<'static>, record: Record) {
        let data = match record {
            Record::A(address) => RData::A(A { address: address.to_bits() }),
            Record::Srv { port, target } => RData::SRV(SRV { priority: 0, weight: 100, port, target: name(&target) }),
            Record::Ptr(target) => RData::PTR(PTR(name(&target))),
            Record::Cname(target) => RData::CNAME(CNAME(name(&target))),
        };
        self.packet.answers.push(ResourceRecord::new(owner.clone(), CLASS::IN, TTL, data));
    }

    /// It tells how long an absence may be cached.
    fn add_authority(&mut self, domain: &str) {
        let (mname, rname) = (name(&format!("ns.dns.{domain}")), name(&format!("hostmaster.{domain}")));
        let soa = SOA { mname, rname, serial: 1, refresh: 7200, retry: 1800, expire: 86_400, minimum: TTL };
        self.packet.name_servers.push(ResourceRecord::new(name(domain), CLASS::IN, TTL, RData::SOA(soa)));
    }

    /// Some answers stay in one that is too long, for a client that cannot ask again over TCP.
    fn into_bytes(mut self) -> Option<Vec<u8>> {
        loop {
            let bytes = self.packet.build_bytes_vec_compressed().ok()?;
            if bytes.len() <= self.max_bytes || self.packet.answers.is_empty() {
                return Some(self.with_true_type(bytes));
            }
            let fitting = self.packet.answers.len() * self.max_bytes / bytes.len();
            self.packet.answers.truncate(fitting);
            self.packet.set_flags(PacketFlag::TRUNCATION);
        }
    }
}

fn is_asked_for(record: &Record, wanted: QTYPE) -> bool {
    let kind = match record {
        Record::A(_) => TYPE::A,
        Record::Srv { .. } => TYPE::SRV,
        Record::Ptr(_) => TYPE::PTR,
        Record::Cname(_) => return true,
    };
    wanted == QTYPE::ANY || wanted == QTYPE::TYPE(kind)
}

pub fn answer(zone: &Zone, bytes: &[u8], transport: Transport) -> Outcome {
    let (Ok(id), Ok(false), HEADER_BYTES..) =
        (header_buffer::id(bytes), header_buffer::has_flags(bytes, PacketFlag::RESPONSE), bytes.len())
    else {
        return Outcome::Silence;
    };
    let mut readable = bytes.to_vec();
    let unknown_type = type_in(&mut readable).filter(|code| QTYPE::try_from(u16::from_be_bytes(**code)).is_err());
    let unknown_type = unknown_type.map(|code| std::mem::replace(code, u16::from(TYPE::NULL).to_be_bytes()));
    let Some(query) = (bytes.len() <= MAX_QUERY_BYTES).then(|| Packet::parse(&readable).ok()).flatten() else {
        return failure(id, RCODE::FormatError);
    };
    let [question] = &query.questions[..] else { return failure(id, RCODE::FormatError) };
    if query.opcode() != OPCODE::StandardQuery {
        return failure(id, RCODE::NotImplemented);
    }
    let (mut reply, mut owner) = (Reply::to(&query, question, transport), question.qname.clone().into_owned());
    reply.unknown_type = unknown_type;
    for _ in 0..MAX_ALIASES {
        let labels: Vec<_> = owner.as_bytes().map(String::from_utf8_lossy).collect();
        let mut records = match zone.look_up(&labels.join(".").to_ascii_lowercase()) {
            Found::Outside if reply.packet.answers.is_empty() => return forward(bytes.to_vec(), reply),
            // A stub resolver does not follow an alias by itself.
            Found::Outside => {
                let mut next = Packet::new_query(id);
                next.set_flags(PacketFlag::RECURSION_DESIRED);
                next.questions.push(Question::new(owner, question.qtype, question.qclass, false));
                return next
                    .build_bytes_vec()
                    .map_or(Outcome::Silence, |next| forward(reply.with_true_type(next), reply));
            }
            Found::NoSuchName => {
                *reply.packet.rcode_mut() = RCODE::NameError;
                Vec::new()
            }
            Found::Records(records) => records,
        };
        records.retain(|record| is_asked_for(record, question.qtype));
        fastrand::shuffle(&mut records);
        let alias = if let [Record::Cname(target)] = &records[..] { Some(name(target)) } else { None };
        if records.is_empty() {
            reply.add_authority(&zone.domain);
        }
        records.into_iter().for_each(|record| reply.add(&owner, record));
        match alias.filter(|_| question.qtype != QTYPE::TYPE(TYPE::CNAME)) {
            Some(alias) => owner = alias,
            None => {
                reply.packet.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
                return reply.into_bytes().map_or(Outcome::Silence, Outcome::Answer);
            }
        }
    }
    failure(id, RCODE::ServerFailure)
}

fn forward(query: Vec<u8>, reply: Reply) -> Outcome {
    Outcome::Forward(Forward { query, reply: Box::new(reply) })
}

impl Forward {
    /// `theirs` is `None` if no server has answered.
    pub fn finish(self, theirs: Option<Vec<u8>>) -> Option<Vec<u8>> {
        let mut reply = *self.reply;
        if reply.packet.answers.is_empty() && theirs.is_some() {
            return theirs;
        }
        match theirs.as_deref().and_then(|bytes| Packet::parse(bytes).ok()) {
            Some(theirs) => {
                *reply.packet.rcode_mut() = theirs.rcode();
                if theirs.has_flags(PacketFlag::TRUNCATION) {
                    reply.packet.set_flags(PacketFlag::TRUNCATION);
                }
                reply.packet.answers.extend(theirs.answers.into_iter().map(ResourceRecord::into_owned));
            }
            None => *reply.packet.rcode_mut() = RCODE::ServerFailure,
        }
        reply.into_bytes()
    }
}
