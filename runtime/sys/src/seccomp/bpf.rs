//! The part of classic BPF that seccomp takes, run as the kernel runs it.

use libc::*;

/// A `struct sock_filter` as one word: from the bottom, the operation, the two jumps and the
/// operand.
pub type Instruction = u64;

/// A `struct seccomp_data`, in the words that a program loads.
pub type Data = [u32; 16];

/// The answer of `program` to `data`; none for a program that the kernel would not take. It always
/// ends, since jumps go only forward.
pub fn run(program: &[Instruction], data: &Data) -> Option<u32> {
    let (mut a, mut x, mut scratch, mut next) = (0u32, 0u32, [0u32; BPF_MEMWORDS as usize], 0);
    loop {
        let word = *program.get(next)?;
        let (code, k) = (u32::from(word as u16), (word >> 32) as u32);
        let operand = if code & BPF_X == 0 { k } else { x };
        next += 1;
        match code & 0x07 {
            class @ (BPF_LD | BPF_LDX) => {
                *(if class == BPF_LD { &mut a } else { &mut x }) = match code & 0xe0 {
                    BPF_IMM => k,
                    BPF_ABS => *data.get(k as usize / 4)?,
                    BPF_MEM => *scratch.get(k as usize)?,
                    BPF_LEN => size_of::<Data>() as u32,
                    _ => return None,
                }
            }
            BPF_ST => *scratch.get_mut(k as usize)? = a,
            BPF_STX => *scratch.get_mut(k as usize)? = x,
            BPF_ALU => {
                a = match code & 0xf0 {
                    BPF_ADD => a.wrapping_add(operand),
                    BPF_SUB => a.wrapping_sub(operand),
                    BPF_MUL => a.wrapping_mul(operand),
                    BPF_DIV => a.checked_div(operand)?,
                    BPF_OR => a | operand,
                    BPF_AND => a & operand,
                    BPF_XOR => a ^ operand,
                    BPF_LSH => a.wrapping_shl(operand),
                    BPF_RSH => a.wrapping_shr(operand),
                    BPF_NEG => a.wrapping_neg(),
                    _ => return None,
                }
            }
            BPF_JMP if code & 0xf0 == BPF_JA => next += k as usize,
            BPF_JMP => {
                let holds = match code & 0xf0 {
                    BPF_JEQ => a == operand,
                    BPF_JGT => a > operand,
                    BPF_JGE => a >= operand,
                    BPF_JSET => a & operand != 0,
                    _ => return None,
                };
                next += usize::from((word >> if holds { 16 } else { 24 }) as u8);
            }
            BPF_RET => return Some(if code & BPF_A == 0 { k } else { a }),
            _ if code & BPF_TXA == 0 => x = a,
            _ => a = x,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(code: u32, k: u32, yes: u64, no: u64) -> Instruction {
        u64::from(code) | yes << 16 | no << 24 | u64::from(k) << 32
    }

    #[test]
    fn a_program_computes_with_both_registers_and_its_scratch_words() {
        // Answers 7 if (word 4 + 3) * 2 - word 0 has bit 2, and else with that number.
        let program = [
            step(BPF_LD | BPF_ABS, 0, 0, 0),
            step(BPF_ST, 5, 0, 0),
            step(BPF_LD | BPF_ABS, 16, 0, 0),
            step(BPF_ALU | BPF_ADD, 3, 0, 0),
            step(BPF_MISC | BPF_TAX, 0, 0, 0),
            step(BPF_ALU | BPF_ADD | BPF_X, 0, 0, 0),
            step(BPF_LDX | BPF_MEM, 5, 0, 0),
            step(BPF_ALU | BPF_SUB | BPF_X, 0, 0, 0),
            step(BPF_JMP | BPF_JSET, 4, 1, 0),
            step(BPF_JMP | BPF_JA, 1, 0, 0),
            step(BPF_RET, 7, 0, 0),
            step(BPF_RET | BPF_A, 0, 0, 0),
        ];
        let mut data = Data::default();
        (data[0], data[4]) = (2, 10);
        assert_eq!(run(&program, &data), Some(24));
        data[0] = 6;
        assert_eq!(run(&program, &data), Some(7));
        assert_eq!(run(&program[..9], &data), None);
    }
}
