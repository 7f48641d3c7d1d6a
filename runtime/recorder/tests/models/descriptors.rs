//! The table of descriptors: a tag stands for one file, and a room holds one open file.

use std::ffi::c_int;

use logfile::Layer;
use recorder::inside::Bindings;
use recorder::inside::descriptors::{self, Opened};
use sys::atomic::Ordering::Relaxed;
use sys::model::race;

use crate::{check, place, update};

fn file(path: &str) -> Opened {
    let place = place(&update(), path);
    let process = recorder::process::running().unwrap();
    Opened { process, place, appends: false, is_new: true }
}

fn reopen(fd: c_int, file: Opened) {
    descriptors::closing(fd);
    descriptors::opened(fd, Some(file));
}

/// The bits of the place that the table has for a descriptor.
fn place_of(fd: c_int) -> Option<u64> {
    Some(descriptors::get(fd)?.tag().file()?.name()?.1.bits())
}

/// Once all descriptors are closed, each number's next file gets the number's own room.
fn assert_no_room_is_lost(file: Opened) {
    descriptors::forget_range(0, 9);
    for fd in 5..9 {
        descriptors::opened(fd, Some(file));
        let descriptor = descriptors::get(fd).unwrap();
        let room = std::ptr::from_ref(descriptor.tag().file().unwrap()).addr();
        assert!(room.wrapping_sub(std::ptr::from_ref(descriptor).addr()) < size_of_val(descriptor));
    }
}

#[test]
fn a_binding_made_while_the_number_is_reused_has_its_tags_file_or_none() {
    check(|| {
        let (old, new, shard) = (file("/old"), file("/new"), update().shard());
        descriptors::opened(5, Some(old));
        let descriptor = descriptors::get(5).unwrap();
        let old_tag = descriptor.tag();
        race::<_, 2>(96, move |n| {
            if n == 0 {
                return reopen(5, new);
            }
            let tag = descriptor.tag();
            if !tag.is_unknown() {
                let bound = Bindings::bind(&shard.enter(), 5, Layer::POSIX, descriptor, tag);
                let place = bound.unwrap().place();
                assert!(if tag == old_tag {
                    place.is_none_or(|place| place == old.place)
                } else {
                    place == Some(new.place)
                });
            }
        });
    });
}

#[test]
fn an_open_file_lasts_until_its_last_copy_is_closed() {
    check(|| {
        let (old, new) = (file("/old"), file("/new"));
        descriptors::opened(5, Some(old));
        descriptors::duplicated(5, 6);
        race::<_, 2>(48, move |n| match n {
            0 => reopen(5, new),
            _ => {
                descriptors::duplicated(6, 7);
                descriptors::closing(6);
            }
        });
        assert_eq!([5, 6, 7].map(place_of), [Some(new.place.bits()), None, Some(old.place.bits())]);
        assert_no_room_is_lost(old);
    });
}

#[test]
fn threads_that_close_copies_and_open_files_never_share_a_room() {
    check(|| {
        let (old, new) = (file("/old"), [file("/a"), file("/b")]);
        descriptors::opened(5, Some(old));
        descriptors::duplicated(5, 6);
        race::<_, 2>(48, move |n| reopen(5 + n as c_int, new[n]));
        assert_eq!([5, 6].map(place_of), new.map(|file| Some(file.place.bits())));
        assert_no_room_is_lost(old);
    });
}

#[test]
fn a_new_file_never_gets_the_position_of_the_last_in_its_room() {
    check(|| {
        let (old, new) = (file("/old"), file("/new"));
        let position = |fd| &descriptors::get(fd).unwrap().tag().file().unwrap().position;
        descriptors::opened(5, Some(old));
        descriptors::duplicated(5, 6);
        descriptors::closing(5);
        race::<_, 2>(48, move |n| {
            if n == 0 {
                position(6).store(100, Relaxed);
                return descriptors::closing(6);
            }
            descriptors::opened(5, Some(new));
            assert_eq!(position(5).load(Relaxed), 0);
        });
    });
}

#[test]
fn closing_a_range_reaches_all_that_were_opened_at_once() {
    check(|| {
        let file = file("/f");
        race::<_, 2>(48, move |n| _ = descriptors::opened(5 + n as c_int, Some(file)));
        descriptors::forget_range(0, u32::MAX);
        assert_eq!([5, 6].map(place_of), [None; 2]);
    });
}

#[test]
fn a_copy_of_a_descriptor_that_is_being_closed_revives_no_free_room() {
    check(|| {
        let (old, new) = (file("/old"), file("/new"));
        descriptors::opened(5, Some(old));
        race::<_, 2>(
            48,
            move |n| if n == 0 { reopen(5, new) } else { descriptors::duplicated(5, 7) },
        );
        assert_eq!(place_of(5), Some(new.place.bits()));
        assert_no_room_is_lost(old);
    });
}

#[test]
fn what_the_kernel_said_of_a_descriptor_does_not_replace_a_later_open() {
    check(|| {
        let (old, new) = (file("/old"), file("/new"));
        let descriptor = descriptors::force(5).unwrap();
        let tag = descriptor.tag();
        race::<_, 2>(48, move |n| match n {
            0 => reopen(5, new),
            _ => _ = descriptor.learn(5, tag, Some(old)),
        });
        assert_eq!(place_of(5), Some(new.place.bits()));
        assert_no_room_is_lost(old);
    });
}
