//! The tables in private memory: the sparse array, and the registry that is built on it.

use sys::atomic::AtomicU64;
use sys::atomic::Ordering::Relaxed;
use sys::model::race;
use sys::registry::Registry;
use sys::sparse::Sparse;
use zerocopy::FromZeros;

use crate::check;

#[derive(FromZeros)]
struct Count(AtomicU64);

static MAP: Registry<u64> = Registry::new();

#[test]
fn threads_that_map_a_leaf_at_once_all_get_the_same() {
    static COUNTS: Sparse<Count> = Sparse::new();
    check(|| {
        race::<_, 2>(8, |_| COUNTS.force(100_000).unwrap().0.fetch_add(1, Relaxed));
        assert_eq!(COUNTS.get(100_000).unwrap().0.load(Relaxed), 2);
    });
}

#[test]
fn values_put_into_one_bucket_at_once_are_all_kept() {
    check(|| {
        // One free node, which only one of them may take.
        assert!(MAP.insert(7, 0) && MAP.remove(7).is_some());
        race::<_, 2>(24, |n| assert!(MAP.insert(7, 1 << n) && MAP.insert(7, 4 << n)));
        assert_eq!(MAP.entries(7).map(|entry| entry.value).sum::<u64>(), 0b1111);
    });
}

#[test]
fn a_value_is_taken_once_though_its_node_is_reused() {
    check(|| {
        assert!(MAP.insert(7, 1));
        let taken: [_; 2] = race(16, |n| {
            let taken = MAP.remove(7);
            assert!(n == 1 || MAP.insert(7, 2));
            taken.unwrap_or(0)
        });
        let mut all = vec![taken[0], taken[1]];
        all.extend(MAP.all().map(|entry| entry.value));
        all.retain(|&value| value != 0);
        all.sort_unstable();
        assert_eq!(all, [1, 2]);
    });
}

#[test]
fn a_copy_of_a_node_that_is_being_reused_is_of_one_entry() {
    // Two keys of one bucket, so that the second takes the node of the first.
    const KEYS: [u64; 2] = {
        let mut other = 1u64;
        while !(other.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).is_multiple_of(1024) {
            other += 1;
        }
        [0, other]
    };
    check(|| {
        assert!(MAP.insert(KEYS[0], !KEYS[0]));
        let [_, copy] = race(16, |n| {
            assert!(n == 1 || (MAP.remove(KEYS[0]).is_some() && MAP.insert(KEYS[1], !KEYS[1])));
            MAP.all().next().filter(|_| n == 1)
        });
        // A copy can be taken just if it is of the entry that is there now.
        if let Some(copy) = copy {
            assert_eq!(copy.take(), (copy.key == KEYS[1]).then_some(!KEYS[1]));
        }
        assert_eq!(MAP.room(), 1);
    });
}

#[test]
fn a_new_node_never_hides_the_rest_of_its_bucket() {
    check(|| {
        assert!(MAP.insert(7, 1));
        race::<_, 2>(16, |n| match n {
            0 => assert!(MAP.insert(7, 2)),
            _ => assert!(MAP.entries(7).any(|entry| entry.value == 1)),
        });
    });
}
