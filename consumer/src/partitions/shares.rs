//! Which partitions are whose. Shares differ by one at most, and few move when an instance joins or
//! leaves, as each partition goes to the instance that hashes highest for it and still has room.

use std::cmp::Reverse;
use std::collections::HashMap;

use surehop_core::internal::stable_hash;

/// `instances` includes `me`.
pub(super) fn of(me: u64, instances: &[u64], count: u16) -> Vec<u16> {
    let mut pairs: Vec<_> = (1..=count)
        .flat_map(|partition| instances.iter().map(move |&instance| (partition, instance)))
        .collect();
    pairs.sort_by_cached_key(|&(partition, instance)| {
        Reverse(stable_hash(&[&partition.to_be_bytes(), &instance.to_be_bytes()]))
    });
    let least = usize::from(count) / instances.len().max(1);
    let (mut owners, mut loads) = (HashMap::new(), HashMap::<u64, usize>::new());
    for room in [least, least + 1] {
        for &(partition, instance) in &pairs {
            let load = loads.entry(instance).or_default();
            if *load < room && !owners.contains_key(&partition) {
                owners.insert(partition, instance);
                *load += 1;
            }
        }
    }
    (1..=count).filter(|partition| owners.get(partition) == Some(&me)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_one_owner_and_shares_are_even() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, instances) =
                (rng.u16(1..40), Vec::from_iter((0..rng.u8(1..9)).map(|_| rng.u64(..))));
            let mut owned = Vec::new();
            for &me in &instances {
                let mut as_it_heard_them = instances.clone();
                rng.shuffle(&mut as_it_heard_them);
                let share = of(me, &as_it_heard_them, count);
                assert!(share.len().abs_diff(usize::from(count) / instances.len()) <= 1, "{seed}");
                owned.extend(share);
            }
            owned.sort();
            assert_eq!(owned, Vec::from_iter(1..=count), "{seed}");
        }
    }
}
