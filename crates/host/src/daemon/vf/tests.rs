//! The VFs of a GPU, with the tests standing in for its worker.

use tempfile::TempDir;

use super::super::listener::SpareDescriptor;
use super::*;
use crate::config::Config;
use crate::control::{CardOrder, Channel};
use crate::partition::CardShare;

/// A VF, and the worker's end of its tenancy.
struct FakeVf {
    vf: Vf,
    worker: Channel,
}

struct Card {
    spawner: Rc<Spawner>,
    orders: Channel,
    folder: TempDir,
}

impl Card {
    fn new() -> Self {
        let (spawner, orders) = Spawner::with_fake_card();
        Self {
            spawner: Rc::new(spawner),
            orders,
            folder: TempDir::new().unwrap(),
        }
    }

    fn next_tenancy(&self) -> Channel {
        let (CardOrder::Serve, file) = self.orders.receive().unwrap();
        Channel(file.unwrap())
    }

    fn free_vf(&self, id: u8) -> FakeVf {
        let partition = Partition {
            cores: vec![0],
            card: Some(CardShare {
                sms: 8,
                ..CardShare::default()
            }),
            memory_bytes: 1 << 24,
            dma_bytes: 1 << 24,
            max_clients: 1,
            ..Partition::default()
        };
        let path = self.folder.path().join(id.to_string());
        let listener = Listener::bind(path, 0o600, Rc::new(SpareDescriptor::new())).unwrap();
        let pci = Config::parse("").unwrap().pci();
        let mut fake = FakeVf {
            vf: Vf::enable(VfId(id), partition, pci, 1, listener, self.spawner.clone()),
            worker: self.next_tenancy(),
        };
        fake.report(&Report::Ready { landlock: true });
        fake
    }

    fn is_running(&self) -> bool {
        self.spawner.has_running_card()
    }
}

impl FakeVf {
    fn advance(&mut self) {
        self.vf.advance(&mut Refusals::default());
    }

    /// A worker reads its orders before it answers, or its end would reset the channel.
    fn report(&mut self, report: &Report) {
        self.worker.set_blocking(false).unwrap();
        while self.worker.receive::<Order>().is_ok() {}
        self.worker.send(report, None).unwrap();
        self.advance();
    }

    fn take_tenant(&mut self) -> UnixStream {
        let (tenant, socket) = UnixStream::pair().unwrap();
        self.vf.admit(socket).unwrap();
        tenant
    }

    fn pass_deadline(&mut self) {
        let (State::Starting { deadline } | State::Clearing { deadline }) = &mut self.vf.state
        else {
            panic!("the VF is not resetting");
        };
        *deadline = Instant::now();
        self.advance();
    }
}

#[test]
fn a_slow_exit_costs_no_neighbour_its_worker() {
    let card = Card::new();
    let [mut leaving, mut staying] = [1, 2].map(|id| card.free_vf(id));
    let _tenant = staying.take_tenant();
    leaving.take_tenant();
    leaving.vf.reset();

    leaving.pass_deadline();
    assert!(card.is_running() && leaving.vf.is_resetting());

    leaving.report(&Report::Cleared);
    leaving.worker = card.next_tenancy();
    leaving.pass_deadline();
    assert!(card.is_running() && leaving.vf.is_resetting());

    leaving.report(&Report::Ready { landlock: true });
    assert!(matches!(leaving.vf.state, State::Free));
    assert!(staying.vf.is_assigned());
    assert_eq!(
        (leaving.vf.worker_deaths, leaving.vf.is_recovering),
        (0, false)
    );
}

#[test]
fn a_late_worker_is_killed_once_its_last_tenant_has_gone() {
    let card = Card::new();
    let [mut stuck, mut staying] = [1, 2].map(|id| card.free_vf(id));
    let _tenant = staying.take_tenant();
    stuck.vf.reset();
    stuck.report(&Report::Cleared);
    stuck.worker = card.next_tenancy();
    stuck.pass_deadline();
    assert!(card.is_running());

    staying.vf.reset();
    stuck.pass_deadline();
    assert!(!card.is_running());
    assert!(stuck.vf.failure().is_some() && stuck.vf.is_recovering);
}

#[test]
fn a_card_that_fails_is_a_death_for_every_vf_even_one_that_was_clearing() {
    let card = Card::new();
    let [mut clearing, mut assigned, free] = [1, 2, 3].map(|id| card.free_vf(id));
    let mut tenant = assigned.take_tenant();
    clearing.vf.reset();

    for FakeVf { mut vf, worker } in [clearing, assigned, free] {
        // Closing would not do: a child that another test is starting holds a copy for a moment.
        rustix::net::shutdown(&worker.0, rustix::net::Shutdown::Both).unwrap();
        vf.advance(&mut Refusals::default());
        assert_eq!((vf.worker_deaths, vf.is_recovering), (1, true));
        assert!(vf.clients.is_empty());
    }
    assert_eq!(io::Read::read(&mut tenant, &mut [0]).unwrap(), 0);
}
