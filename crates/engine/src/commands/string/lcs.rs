//! The longest common subsequence of two strings.

use crate::commands::prelude::*;

pub const LCS: Command = Command::new("lcs", -3, lcs)
    .flags(&[ReadOnly])
    .keys(&[Keys::range(1, 2, 1, Access::READ)])
    .doc(
        "7.0.0",
        "key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]",
        "Finds the longest sequence of bytes that two strings both hold in order.",
    );

/// Bytes that are adjacent in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

fn lcs(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (keys, max_bytes) = (args.keys(2)?, db.limits().proto_max_bulk_len);
    let not_string = Error::fixed("ERR The specified keys must contain string values");
    let strings = db
        .values(&keys)
        .into_iter()
        .map(|value| value.map(|value| value.as_string().ok_or(not_string.clone())).transpose());
    let strings: Vec<_> = strings.collect::<Result<_>>()?;
    let [first, second] = [0, 1].map(|index| strings[index].as_deref().unwrap_or_default());

    let (mut wants_len, mut wants_runs, mut with_run_len, mut min_run_len) =
        (false, false, false, 0);
    while let Some(keyword) = args.keyword() {
        match &*keyword {
            b"LEN" => wants_len = true,
            b"IDX" => wants_runs = true,
            b"WITHMATCHLEN" => with_run_len = true,
            b"MINMATCHLEN" => min_run_len = args.int()?.max(0) as usize,
            _ => return Err(Error::SYNTAX),
        }
    }
    if wants_len && wants_runs {
        return Err(Error::fixed(
            "ERR If you want both the length and indexes, please just use IDX.",
        ));
    }
    // Redis's limit, on a table of 32-bit cells. It bounds the time too.
    if (first.len() + 1).saturating_mul(second.len() + 1).saturating_mul(4) > max_bytes {
        return Err(Error::fixed(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }

    let mut runs = common_runs(first, second);
    let len = runs.iter().map(|run| run.len).sum();
    if wants_len {
        reply.count(len);
    } else if !wants_runs {
        reply.bulk(
            runs.iter()
                .rev()
                .map(|run| &first[run.starts[0]..][..run.len])
                .collect::<Vec<_>>()
                .concat(),
        );
    } else {
        runs.retain(|run| run.len >= min_run_len);
        reply.map(2);
        reply.bulk("matches");
        reply.array(runs.len());
        for run in runs {
            reply.array(2 + usize::from(with_run_len));
            for start in run.starts {
                reply.array(2);
                reply.count(start);
                reply.count(start + run.len - 1);
            }
            if with_run_len {
                reply.count(run.len);
            }
        }
        reply.bulk("len");
        reply.count(len);
    }
    Ok(())
}

/// The subsequence as runs, the last one first.
fn common_runs(first: &[u8], second: &[u8]) -> Vec<Run> {
    // One row of lengths is enough. The way back needs only a bit for each cell: whether to drop a
    // byte of the first string.
    let mut lengths = vec![0u32; second.len()];
    let mut drops_first = vec![0u64; (first.len() * second.len()).div_ceil(64)];
    for (row, a) in first.iter().enumerate() {
        let (mut diagonal, mut left) = (0, 0);
        for (column, (b, above)) in second.iter().zip(&mut lengths).enumerate() {
            let cell = row * second.len() + column;
            drops_first[cell / 64] |= u64::from(*above > left) << (cell % 64);
            left = if a == b { diagonal + 1 } else { left.max(*above) };
            diagonal = std::mem::replace(above, left);
        }
    }

    let (mut runs, mut rows, mut columns) = (Vec::<Run>::new(), first.len(), second.len());
    while let (Some(row), Some(column)) = (rows.checked_sub(1), columns.checked_sub(1)) {
        let cell = row * second.len() + column;
        if first[row] == second[column] {
            let len = runs.pop_if(|run| run.starts == [rows, columns]).map_or(0, |run| run.len) + 1;
            runs.push(Run { starts: [row, column], len });
            (rows, columns) = (row, column);
        } else if drops_first[cell / 64] >> (cell % 64) & 1 == 1 {
            rows = row;
        } else {
            columns = column;
        }
    }
    runs
}
