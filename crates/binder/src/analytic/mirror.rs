//! A frame that runs to the end of its partition needs all the partition in memory. In the opposite
//! order it starts with the partition instead, and rows can be let go as they pass.

use nyala_plan::{Frame, Window, WindowCall};

use super::frame::offset;

/// Mirrors all the calls or none, since they must agree on the order of rows that tie.
pub(super) fn look_backwards(window: &mut Window) {
    let Some(mirrored) = window.calls.iter().map(mirrored).collect::<Option<Vec<_>>>() else {
        return;
    };
    if !window.order_by.is_empty()
        && window.calls.iter().any(looks_to_the_end)
        && !mirrored.iter().any(looks_to_the_end)
    {
        window.calls = mirrored;
        for key in &mut window.order_by {
            (key.descending, key.nulls_first) = (!key.descending, !key.nulls_first);
        }
    }
}

/// A frame that is the whole partition does too, but its rows can wait on disk.
fn looks_to_the_end(call: &WindowCall) -> bool {
    call.frame.end.is_none() && call.frame.start.is_some()
}

fn mirrored(call: &WindowCall) -> Option<WindowCall> {
    let mut call = call.clone();
    let Frame { start, end, .. } = &mut call.frame;
    [*start, *end] = [end.take(), start.take()].map(|bound| bound.map(|bound| offset(bound, -1)));
    match &*call.function.name {
        "count" | "sum" | "avg" | "min" | "max" => {}
        "first_value" => call.function.name = "last_value".into(),
        "last_value" => call.function.name = "first_value".into(),
        _ => return None,
    }
    Some(call)
}
