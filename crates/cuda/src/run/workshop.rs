//! What a slice uses off the data path.

use std::sync::Arc;

use microtome_compiler::Error;

use super::plan::GpuPlan;
use super::roster::Roster;
use super::station::Station;
use super::tune::Tuner;
use crate::Slice;
use crate::nvidia::stream::Stream;

/// It sees to it that every plan has graphs for every lane that is large enough, so that the data
/// path never has to capture one.
pub(crate) struct Workshop {
    pub stream: Stream,
    pub(super) tuner: Tuner,
    plans: Roster<GpuPlan>,
    stations: Roster<Station>,
}

impl Workshop {
    pub(crate) fn new(stream: Stream) -> Self {
        Self {
            stream,
            tuner: Tuner::default(),
            plans: Roster::default(),
            stations: Roster::default(),
        }
    }

    pub(crate) fn shun_libraries(&mut self) {
        self.tuner.shuns_libraries = true;
    }

    pub(crate) fn forget(&mut self) {
        self.tuner.forget();
    }

    pub(super) fn add_plan(&mut self, slice: &Slice, plan: &Arc<GpuPlan>) -> Result<(), Error> {
        for station in self.stations.alive() {
            plan.record(slice, self, &station)?;
        }
        self.plans.add(plan);
        Ok(self.stream.synchronize()?)
    }

    pub(super) fn add_station(
        &mut self,
        slice: &Slice,
        station: &Arc<Station>,
    ) -> Result<(), Error> {
        for plan in self.plans.alive() {
            plan.record(slice, self, station)?;
        }
        self.stations.add(station);
        Ok(self.stream.synchronize()?)
    }
}
