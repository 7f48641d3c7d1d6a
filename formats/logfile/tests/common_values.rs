//! Commonest sizes and strides, and the histogram's buckets.

use logfile::{CommonValues, size_bucket};

#[test]
fn ties_go_to_the_larger_value_and_zero_is_none() {
    let common = CommonValues::new([(8, 2), (0, 9), (64, 2), (4, 1), (4, 2), (5, 0)], false);
    assert_eq!(common.ranked(), [(4, 3), (64, 2), (8, 2)]);
}

#[test]
fn thirty_two_values_are_exact_and_more_are_approximate() {
    let mut common = CommonValues::new((1..=20).map(|value| (value, 2)), false);
    common.merge(&CommonValues::new((13..=32).map(|value| (value, 2)), false));
    let twice = (13..=20).rev().map(|value| (value, 4));
    let once = (21..=32).rev().chain((1..=12).rev()).map(|value| (value, 2));
    let exact: Vec<_> = twice.chain(once).collect();
    assert_eq!((common.ranked(), common.is_approximate()), (&exact[..], false));

    common.merge(&CommonValues::new([(99, 1)], false));
    assert_eq!((common.ranked(), common.is_approximate()), (&exact[..], true));
    let mut other = CommonValues::default();
    other.merge(&common);
    assert!(other.is_approximate());
}

#[test]
fn bucket_includes_its_upper_limit() {
    let sizes = [0, 100, 101, 1024, 1025, 1 << 20, 1 << 30, (1 << 30) + 1];
    assert_eq!(sizes.map(size_bucket), [0, 0, 1, 1, 2, 4, 8, 9]);
}
