//! Domains: sets of groups of which only one can be collected at a time.

use microtome_abi::metrics::Group;

use crate::conflict::admit;

/// Splits `groups` into domains, as positions in `groups`. Each group joins the first domain with
/// whose every member it conflicts, so no pass ever holds two groups of one domain.
///
/// Groups of different domains may conflict too: a group that conflicts with two compatible groups
/// can share a domain with only one of them.
pub fn domains(groups: &[&Group]) -> Vec<Vec<usize>> {
    let mut domains: Vec<Vec<usize>> = Vec::new();
    for (position, group) in groups.iter().enumerate() {
        let conflicts = |&member: &usize| admit(&[groups[member]], group).is_err();
        match domains
            .iter_mut()
            .find(|members| members.iter().all(conflicts))
        {
            Some(members) => members.push(position),
            None => domains.push(vec![position]),
        }
    }
    domains
}
