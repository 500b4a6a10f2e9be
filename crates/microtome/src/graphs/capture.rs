//! The rules of one capture, as a state machine over ids. It knows no device and no lock.

use std::collections::HashMap;

use crate::{Error, ErrorKind, Result};

/// A DAG of `T`s, and the lists that add to it.
pub(super) struct Capture<T> {
    pub state: State,
    /// In topological order.
    pub nodes: Vec<Node<T>>,
    /// The primary comes first.
    members: Vec<Member>,
    /// For each event, the node that signals it, unless it has been reset since.
    signals: HashMap<u64, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    New,
    Capturing,
    Paused,
    Ended,
    Invalid(&'static str),
}

pub(super) struct Node<T> {
    pub item: T,
    pub list: u64,
    pub after: Vec<usize>,
}

struct Member {
    list: u64,
    last: Option<usize>,
    /// The node of its last work, or else of its fork. It is joined once the primary list depends on that node.
    to_join: Option<usize>,
}

/// What the rules need to know of one command.
pub(super) struct Append<'a> {
    pub list: u64,
    /// Whether it does more than wait and signal.
    pub is_work: bool,
    pub waits: &'a [u64],
    pub resets: Option<u64>,
    pub signals: Option<u64>,
}

fn wrong_state(message: &'static str) -> Error {
    Error::new(ErrorKind::WrongState, message)
}

impl<T> Capture<T> {
    pub(super) fn new() -> Self {
        Self {
            state: State::New,
            nodes: Vec::new(),
            members: Vec::new(),
            signals: HashMap::new(),
        }
    }

    pub(super) fn primary(&self) -> Option<u64> {
        self.members.first().map(|primary| primary.list)
    }

    pub(super) fn lists(&self) -> impl Iterator<Item = u64> {
        self.members.iter().map(|member| member.list)
    }

    pub(super) fn signals(&self, event: u64) -> bool {
        self.signals.contains_key(&event)
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Capturing | State::Paused)
    }

    pub(super) fn check_valid(&self) -> Result<()> {
        match self.state {
            State::Invalid(reason) => Err(Error::new(
                ErrorKind::InvalidGraph,
                format!("the graph is invalid: {reason}"),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn check_ended(&self) -> Result<()> {
        self.check_valid()?;
        match self.is_open() {
            true => Err(wrong_state("the graph is being captured: end that first")),
            false => Ok(()),
        }
    }

    pub(super) fn begin(&mut self, list: u64) -> Result<()> {
        if self.is_open() || !self.nodes.is_empty() {
            return Err(Error::invalid(
                "a capture needs a graph that is empty, and not being captured already",
            ));
        }
        self.state = State::Capturing;
        self.members = vec![Member {
            list,
            last: None,
            to_join: None,
        }];
        Ok(())
    }

    /// Adds a node. Its list is a member, or becomes one by waiting for a captured signal.
    pub(super) fn append(&mut self, append: &Append<'_>, item: T) {
        let (list, node) = (append.list, self.nodes.len());
        let position = self.lists().position(|member| member == list);
        let position = position.unwrap_or_else(|| {
            self.members.push(Member {
                list,
                last: None,
                to_join: Some(node),
            });
            self.members.len() - 1
        });

        let member = &mut self.members[position];
        let signallers = append
            .waits
            .iter()
            .filter_map(|event| self.signals.get(event));
        let mut after: Vec<_> = signallers.copied().chain(member.last).collect();
        after.sort_unstable();
        after.dedup();
        self.nodes.push(Node { item, list, after });

        member.last = Some(node);
        if append.is_work {
            member.to_join = Some(node);
        }
        if let Some(event) = append.resets {
            self.signals.remove(&event);
        }
        if let Some(event) = append.signals {
            self.signals.insert(event, node);
        }
    }

    pub(super) fn pause(&mut self) -> Result<()> {
        match self.state {
            State::Capturing => self.state = State::Paused,
            State::Paused => return Err(wrong_state("the capture is paused already")),
            _ => return Err(wrong_state("the graph is not being captured")),
        }
        Ok(())
    }

    /// `is_busy` says whether a list is in another capture.
    pub(super) fn resume(&mut self, is_busy: impl Fn(u64) -> bool) -> Result<()> {
        self.check_valid()?;
        if self.state != State::Paused {
            return Err(wrong_state("the capture is not paused"));
        }
        if self.lists().any(is_busy) {
            return Err(wrong_state(
                "one of the graph's lists is capturing another graph: end that first",
            ));
        }
        self.state = State::Capturing;
        Ok(())
    }

    /// Ends the capture, even if that leaves the graph invalid.
    pub(super) fn end(&mut self) -> Result<()> {
        let mut is_joined = vec![false; self.nodes.len()];
        if let Some(last) = self.members[0].last {
            is_joined[last] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if is_joined[index] {
                node.after
                    .iter()
                    .for_each(|&before| is_joined[before] = true);
            }
        }

        let is_loose = |member: &&Member| member.to_join.is_some_and(|node| !is_joined[node]);
        let Some(loose) = self.members.iter().find(is_loose) else {
            self.state = State::Ended;
            return Ok(());
        };
        self.state = State::Invalid("a list that forked from its capture was never joined");
        let message = format!(
            "list {} forked from the capture and was not joined: \
             have the primary wait for an event that it signals after its last command",
            loose.list
        );
        Err(Error::new(ErrorKind::UnjoinedForks, message))
    }

    /// A child's nodes can still be joined without it. Without its primary, a capture cannot end.
    pub(super) fn forget_list(&mut self, list: u64) {
        if self.is_open() && self.primary() == Some(list) {
            self.state = State::Invalid("its primary list was dropped during the capture");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRIMARY: u64 = 1;

    /// A list, whether it works, the events that it waits for, and the one that it signals.
    type Line = (u64, bool, &'static [u64], Option<u64>);

    fn capture(lines: &[Line]) -> Capture<()> {
        let mut capture = Capture::new();
        capture.begin(PRIMARY).unwrap();
        for &(list, is_work, waits, signals) in lines {
            let append = Append {
                list,
                is_work,
                waits,
                resets: None,
                signals,
            };
            capture.append(&append, ());
        }
        capture
    }

    #[test]
    fn a_diamond_has_the_edges_of_its_lists_and_its_events() {
        let mut diamond = capture(&[
            (PRIMARY, true, &[], Some(10)),
            (2, true, &[10], Some(11)),
            (PRIMARY, true, &[10], None),
            (PRIMARY, true, &[11], None),
        ]);
        diamond.end().unwrap();
        let edges: Vec<_> = diamond.nodes.iter().map(|node| &node.after[..]).collect();
        assert_eq!(edges, [&[][..], &[0], &[0], &[1, 2]]);
    }

    #[test]
    fn a_fork_is_joined_only_when_the_primary_follows_its_last_work() {
        const FORK: Line = (PRIMARY, true, &[], Some(10));
        const CHILD: Line = (2, true, &[10], Some(11));
        const JOIN: Line = (PRIMARY, false, &[11], None);
        const GRANDCHILD: Line = (3, true, &[11], Some(12));
        let cases: [(&[Line], bool); 8] = [
            (&[FORK, CHILD], false),
            (&[FORK, (2, false, &[10], None)], false),
            (&[FORK, CHILD, JOIN], true),
            (&[FORK, CHILD, JOIN, (2, true, &[], None)], false),
            (&[FORK, CHILD, JOIN, (2, false, &[10], Some(12))], true),
            (&[FORK, CHILD, JOIN, (2, true, &[], Some(11)), JOIN], true),
            (&[FORK, CHILD, GRANDCHILD, JOIN], false),
            (
                &[FORK, CHILD, GRANDCHILD, (PRIMARY, false, &[12], None)],
                true,
            ),
        ];
        for (lines, is_joined) in cases {
            let mut capture = capture(lines);
            let refusal = capture.end().err().map(|error| error.kind());
            let expected = (!is_joined).then_some(ErrorKind::UnjoinedForks);
            assert_eq!(refusal, expected, "{lines:?}");
            assert_eq!(capture.check_ended().is_ok(), is_joined);
        }
    }
}
