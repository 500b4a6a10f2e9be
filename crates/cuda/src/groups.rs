//! Which groups of SMs are free. A slice is made of whole groups, which need not be neighbours.

use crate::error::{Error, Result};

pub(crate) struct Groups {
    /// SMs in each group.
    size: usize,
    is_free: Vec<bool>,
}

impl Groups {
    pub(crate) fn new(count: usize, size: usize) -> Self {
        Self {
            size,
            is_free: vec![true; count],
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn free(&self) -> usize {
        self.is_free.iter().filter(|&&is_free| is_free).count()
    }

    /// Takes the groups of a slice of `sms` SMs.
    pub(crate) fn take(&mut self, sms: usize) -> Result<Vec<usize>> {
        let (size, free) = (self.size, self.free());
        if sms == 0 || !sms.is_multiple_of(size) {
            return Err(Error::Refused(format!(
                "a slice cannot have {sms} SMs: it needs a multiple of {size}, and at least {size}"
            )));
        }
        if sms / size > free {
            return Err(Error::Refused(format!(
                "a slice of {sms} SMs does not fit: {} of the {} SMs that slices can use are free",
                free * size,
                self.is_free.len() * size
            )));
        }

        let free = (0..self.is_free.len()).filter(|&group| self.is_free[group]);
        let taken: Vec<_> = free.take(sms / size).collect();
        taken.iter().for_each(|&group| self.is_free[group] = false);
        Ok(taken)
    }

    /// Makes `held` the groups of a slice of `sms` SMs. It keeps as many of its own as it can.
    pub(crate) fn resize(&mut self, held: &mut Vec<usize>, sms: usize) -> Result<()> {
        match sms.checked_sub(held.len() * self.size) {
            Some(0) => {}
            Some(more) => held.extend(self.take(more)?),
            None => self.give_back(&held.split_off(sms.div_ceil(self.size).max(1))),
        }
        Ok(())
    }

    pub(crate) fn give_back(&mut self, groups: &[usize]) {
        groups.iter().for_each(|&group| self.is_free[group] = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uneven_slices_share_no_group() {
        let mut groups = Groups::new(15, 8);
        let mut all = [32, 8, 80].map(|sms| groups.take(sms).unwrap()).concat();

        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..15));
        assert_eq!(groups.free(), 0);
    }

    #[test]
    fn a_slice_can_be_cut_from_scattered_groups_while_others_stay() {
        let mut groups = Groups::new(4, 8);
        let [first, _, third, _] = [8; 4].map(|sms| groups.take(sms).unwrap());
        groups.give_back(&first);
        groups.give_back(&third);

        assert_eq!(groups.take(16).unwrap(), [0, 2]);
    }

    #[test]
    fn a_slice_that_is_resized_keeps_its_own_groups() {
        let mut groups = Groups::new(6, 8);
        let [mut first, mut second] = [24; 2].map(|sms| groups.take(sms).unwrap());
        assert!(groups.resize(&mut second, 32).is_err());

        groups.resize(&mut first, 8).unwrap();
        groups.resize(&mut second, 32).unwrap();
        assert_eq!(
            (first, second, groups.free()),
            (vec![0], vec![3, 4, 5, 1], 1)
        );
    }

    #[test]
    fn a_refusal_gives_the_figures_and_takes_nothing() {
        let mut groups = Groups::new(15, 8);
        groups.take(96).unwrap();
        let mut refusal = |sms| groups.take(sms).unwrap_err().to_string();

        assert!(refusal(0).contains("at least 8"));
        assert!(refusal(12).contains("a multiple of 8"));
        assert!(refusal(32).contains("24 of the 120 SMs"));
        assert_eq!(groups.free(), 3);
    }
}
