//! The statistics, on made-up times.

use super::*;

#[test]
fn a_clock_that_drops_midway_is_unsteady_and_one_stray_sample_is_not() {
    let dropped = Estimate::of(vec![1.0, 1.0, 1.0, 3.0, 3.0]);
    assert_eq!((dropped.median, dropped.spread, dropped.is_steady()), (1.0, 2.0, false));
    let stray = Estimate::of(vec![1.0, 9.0, 1.03, 1.01, 1.02]);
    assert_eq!((stray.median, stray.is_steady()), (1.02, true));
}

#[test]
fn every_turn_has_its_preparation() {
    let (prepared, second) = (std::cell::Cell::new(0), Duration::from_secs(1));
    let before = || {
        prepared.set(prepared.get() + 1);
        Ok::<_, ()>(())
    };
    let found =
        estimates(Duration::ZERO, second, before, [&mut |_| Ok(second), &mut |_| Ok(2 * second)]);
    assert_eq!((found.unwrap().map(|it| it.median), prepared.get()), ([1.0, 2.0], 6));
}

#[test]
fn a_row_says_when_its_samples_or_its_copys_disagree() {
    let note = |call, copy| {
        let [call, copy] = [call, copy].map(|spread| Estimate { median: 1.0, spread });
        let [from, to, rounding, device] = Default::default();
        let timing = Timing::new(device, Path::Resident, call, copy);
        let row = Row {
            from,
            to,
            round_trip: false,
            rounding,
            elements: 1,
            shape: [1, 1],
            bytes: 1,
            timing,
        };
        let json = serde_json::to_value(&row).unwrap();
        (row.cells().pop().unwrap(), json["steady"].as_bool().unwrap())
    };
    assert_eq!(note(0.02, 0.03), (String::new(), true));
    assert_eq!(note(1.5, 0.03), ("samples disagree by 150%".to_owned(), false));
    assert_eq!(note(0.02, 0.4), ("samples disagree by 40%".to_owned(), false));
}
