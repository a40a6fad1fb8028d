//! Reads the bytecode that this process's own Lua 5.1 compiler has just written.

const HEADER_BYTES: usize = 12;

/// A bit of a function's vararg flags: it gets its extra arguments in a table named `arg`.
const NEEDS_ARG_TABLE: u8 = 4;

/// The functions of a chunk. The first is its body.
pub type Chunk<'a> = Vec<Prototype<'a>>;

#[derive(Default)]
pub struct Prototype<'a> {
    pub upvalues: usize,
    pub parameters: usize,
    pub has_arg_table: bool,
    pub registers: usize,
    pub code: Vec<Instruction>,
    /// The source line of each instruction.
    pub lines: Vec<u32>,
    pub constants: Vec<Constant<'a>>,
    /// The functions written inside it, as positions in the chunk.
    pub children: Vec<usize>,
}

#[derive(Clone, Copy)]
pub enum Constant<'a> {
    Nil,
    Boolean,
    Number(f64),
    Text(&'a [u8]),
}

/// Instructions that differ only in what they compute share a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Move,
    LoadConstant,
    LoadBoolean,
    LoadNil,
    GetUpvalue,
    GetGlobal,
    GetTable,
    SetGlobal,
    SetUpvalue,
    SetTable,
    NewTable,
    Method,
    Arithmetic,
    Negate,
    Not,
    Length,
    Concat,
    Jump,
    /// A comparison or test, which may skip the jump that follows it.
    Test,
    TestSet,
    Call,
    Return,
    ForLoop,
    ForPrepare,
    IteratorLoop,
    SetList,
    Close,
    Closure,
    Vararg,
}

#[derive(Clone, Copy)]
pub struct Instruction(u32);

impl Instruction {
    pub fn op(self) -> Option<Op> {
        Some(match self.0 & 63 {
            0 => Op::Move,
            1 => Op::LoadConstant,
            2 => Op::LoadBoolean,
            3 => Op::LoadNil,
            4 => Op::GetUpvalue,
            5 => Op::GetGlobal,
            6 => Op::GetTable,
            7 => Op::SetGlobal,
            8 => Op::SetUpvalue,
            9 => Op::SetTable,
            10 => Op::NewTable,
            11 => Op::Method,
            12..=17 => Op::Arithmetic,
            18 => Op::Negate,
            19 => Op::Not,
            20 => Op::Length,
            21 => Op::Concat,
            22 => Op::Jump,
            23..=26 => Op::Test,
            27 => Op::TestSet,
            // A tail call is written as a call that a return follows.
            28 | 29 => Op::Call,
            30 => Op::Return,
            31 => Op::ForLoop,
            32 => Op::ForPrepare,
            33 => Op::IteratorLoop,
            34 => Op::SetList,
            35 => Op::Close,
            36 => Op::Closure,
            37 => Op::Vararg,
            _ => return None,
        })
    }

    pub fn a(self) -> usize {
        (self.0 >> 6 & 0xff) as usize
    }

    pub fn b(self) -> usize {
        (self.0 >> 23) as usize
    }

    pub fn c(self) -> usize {
        (self.0 >> 14 & 0x1ff) as usize
    }

    /// B and C as one number.
    pub fn wide(self) -> usize {
        (self.0 >> 14) as usize
    }

    /// Where a jump leads, given the position of the next instruction.
    pub fn target(self, next: usize) -> usize {
        next + self.wide() - 0x1_ffff
    }
}

/// Takes what `lua_dump` wrote.
pub fn read(dump: &[u8]) -> Option<Chunk<'_>> {
    let mut chunk = Vec::new();
    Reader(dump.get(HEADER_BYTES..)?).function(&mut chunk)?;
    Some(chunk)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn int(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_ne_bytes)
    }

    /// Its length counts a zero byte at the end, unless the string is absent.
    fn text(&mut self) -> Option<&'a [u8]> {
        let len = usize::from_ne_bytes(self.bytes()?);
        self.0.split_off(..len)?.get(..len.saturating_sub(1))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.int()?).map(|_| item(self)).collect()
    }

    fn constant(&mut self) -> Option<Constant<'a>> {
        match self.bytes()? {
            [0] => Some(Constant::Nil),
            [1] => self.bytes::<1>().and(Some(Constant::Boolean)),
            [3] => self.bytes().map(f64::from_ne_bytes).map(Constant::Number),
            [4] => self.text().map(Constant::Text),
            _ => None,
        }
    }

    /// The compiler nests functions at most 200 deep.
    fn function(&mut self, chunk: &mut Chunk<'a>) -> Option<usize> {
        let position = chunk.len();
        chunk.push(Prototype::default());
        let (_source, _first_line, _last_line) = (self.text()?, self.int()?, self.int()?);
        let [upvalues, parameters, vararg, registers] = self.bytes()?;
        let code = self.list(|reader| reader.int().map(Instruction))?;
        let constants = self.list(Self::constant)?;
        let children = self.list(|reader| reader.function(chunk))?;
        let lines = self.list(Self::int)?;
        let _locals = self.list(|reader| reader.text().and(reader.bytes::<8>()))?;
        let _upvalue_names = self.list(Self::text)?;
        chunk[position] = Prototype {
            upvalues: upvalues.into(),
            parameters: parameters.into(),
            has_arg_table: vararg & NEEDS_ARG_TABLE != 0,
            registers: registers.into(),
            code,
            lines,
            constants,
            children,
        };
        Some(position)
    }
}
