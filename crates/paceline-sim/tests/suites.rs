//! A quick sample of the simulation. `paceline-sim` runs all of it.

use paceline_sim::Suite;

#[test]
fn a_seed_gives_the_same_run() {
    let run = || format!("{:?}", Suite::Silent.case(3).run(false));
    assert_eq!(run(), run());
}
