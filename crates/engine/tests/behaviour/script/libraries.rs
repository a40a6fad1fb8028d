//! The expected values are those of Redis 8.8.

use super::check_scripts;
use crate::cli::Cli;

#[test]
fn json_is_encoded() {
    check_scripts(
        &mut Cli::new(),
        r#"
        return cjson.encode({1.5, 1e15, 12345678901234, 1e-5, 0.0001, 1/3, 0}) => "[1.5,1e+15,12345678901234,1e-05,0.0001,0.33333333333333,0]"
        return cjson.encode({{}, cjson.null, true, {[0] = 1}}) => "[{},null,true,{\"0\":1}]"
        return cjson.encode('/\0\127\255\n') => "\"\\/\\u0000\\u007f\xff\\n\""
        return cjson.encode({[1] = 1, [4] = 2}) => "[1,null,null,2]"
        return cjson.encode({[1] = 1, [20] = 2}) => (error) ERR user_script:1: Cannot serialise table: excessively sparse array
        return cjson.encode({[1700000000000] = 1}) => "{\"1700000000000\":1}"
        return cjson.encode({1, [2^31] = 2}) => "{\"1\":1,\"2147483648\":2}"
        return cjson.encode(setmetatable({a = 1}, {__is_cjson_array = true})) => "[]"
        local c = cjson.new() c.decode_array_with_array_mt(true) return c.encode(c.decode('[[], {}]')) => "[[],{}]"
        local c = cjson.new() c.decode_array_with_array_mt(true) getmetatable(c.decode('[]')).x = 1 => (error) ERR user_script:1: Attempt to modify a readonly table
        return cjson.encode(0/0) => (error) ERR user_script:1: Cannot serialise number: must not be NaN or Inf
        return cjson.encode({[true] = 1}) => (error) ERR user_script:1: Cannot serialise boolean: table key must be a number or string
        local t = {} t[1] = t return cjson.encode(t) => (error) ERR user_script:1: Cannot serialise, excessive nesting (1001)
        local c = cjson.new() c.encode_number_precision(3) return {c.encode(1234.5), cjson.encode(1234.5)} => ["1.23e+03", "1234.5"]
        local c = cjson.new() c.encode_invalid_numbers('null') c.encode_sparse_array(true) return c.encode({[20] = 1/0}) => "{\"20\":null}"
        "#,
    );
}

/// Were bytes skipped, these keys would collide, and come out in another order.
#[test]
fn every_byte_of_a_string_is_hashed() {
    check_scripts(
        &mut Cli::new(),
        r#"
        local t, order = {}, '' for i = 1, 9 do t[('x'):rep(20) .. i .. ('y'):rep(70)] = i end for _, i in pairs(t) do order = order .. i end return order => "843291567"
        "#,
    );
}

#[test]
fn json_is_decoded() {
    check_scripts(
        &mut Cli::new(),
        r#"
        local t = cjson.decode(' {"a": [1, null, {"b": false}]}') return {t.a[1], t.a[2] == cjson.null, type(t.a[3].b)} => [(integer) 1, (integer) 1, "boolean"]
        return table.concat(cjson.decode('[+1, 0x1F, 01, 1., -.5, 1E+2, -inf]'), ' ') => "1 31 1 1 -0.5 100 -inf"
        return cjson.decode('"\\u00e9\\ud83d\\ude00\\t"') => "\xc3\xa9\xf0\x9f\x98\x80\t"
        return cjson.decode('"a\\ud800"') => (error) ERR user_script:1: Expected value but found invalid unicode escape code at character 3
        return cjson.decode('{"a":1,}') => (error) ERR user_script:1: Expected object key string but found T_OBJ_END at character 8
        return cjson.decode('[1e]') => (error) ERR user_script:1: Expected comma or array end but found invalid token at character 3
        return {pcall(cjson.decode, '')} => [(nil), "Expected value but found T_END at character 1"]
        local c = cjson.new() c.decode_max_depth(1e9) c.decode(('['):rep(1e5)) => (error) ERR user_script:1: Found too many nested data structures (1001) at character 1001
        "#,
    );
}

#[test]
fn messagepack_uses_the_narrowest_forms() {
    check_scripts(
        &mut Cli::new(),
        r#"
        return cmsgpack.pack(nil, true, 127, 128, 256, -32, -33, -129, 1.5) => "\xc0\xc3\x7f\xcc\x80\xcd\x01\x00\xe0\xd0\xdf\xd1\xff\x7f\xca?\xc0\x00\x00"
        return cmsgpack.pack('a', {}, {1}, {[2] = 1}) => "\xa1a\x90\x91\x01\x81\x02\x01"
        for e = 0, 62 do for _, n in ipairs{2^e, 2^e - 1, -2^e, -2^e - 1, 2^e / 3} do assert(cmsgpack.unpack(cmsgpack.pack(n)) == n) end end => (nil)
        for _, n in ipairs{15, 16, 31, 32, 256, 65536} do local t = {} for i = 1, n do t[i] = i end local s, u = cmsgpack.unpack(cmsgpack.pack(('x'):rep(n), t)) assert(#s == n and u[n] == n) end => (nil)
        local t = {} t[1] = t return #cmsgpack.pack(t) => (integer) 17
        return {cmsgpack.unpack_one('\1\2', 1)} => [(integer) -1, (integer) 2]
        return {cmsgpack.unpack_limit('\1\2\3', 2)} => [(integer) 2, (integer) 1, (integer) 2]
        cmsgpack.unpack('\221\255\255\255\255') => (error) ERR user_script:1: Missing bytes in input.
        cmsgpack.unpack('\193') => (error) ERR user_script:1: Bad data format in input.
        cmsgpack.unpack('\129\192\1') => (error) ERR table index is nil
        "#,
    );
}

#[test]
fn records_are_packed_and_unpacked() {
    check_scripts(
        &mut Cli::new(),
        r#"
        return struct.pack('>bHi3 <I2 sc2c0x', -1, 3, -4, 5, 'ab', 'cde', 'fg') => "\xff\x00\x03\xff\xff\xfc\x05\x00ab\x00cdfg\x00"
        return {struct.unpack('>bHsBc0', '\255\1\2ab\0\2xyz')} => [(integer) -1, (integer) 258, "ab", "xy", (integer) 10]
        return {struct.unpack('!bdf', struct.pack('!bdf', 1, 2, 3))} => [(integer) 1, (integer) 2, (integer) 3, (integer) 21]
        return struct.size('!bdxc5i3') => (integer) 25
        struct.unpack('i', 'a') => (error) ERR user_script:1: bad argument #2 to 'unpack' (data string too short)
        struct.unpack('b', 'ab', -1) => (error) ERR user_script:1: bad argument #2 to 'unpack' (data string too short)
        struct.pack('i99999999999', 1) => (error) ERR user_script:1: integral size overflow
        "#,
    );
}

#[test]
fn bits_hashes_and_seeded_random_numbers() {
    check_scripts(
        &mut Cli::new(),
        r#"
        return table.concat({bit.tobit(2^32 + 5), bit.bnot(0), bit.bxor(1, 2, 7), bit.lshift(1, 33), bit.rshift(-1, 1), bit.arshift(-8, 1), bit.ror(1, 1), bit.bswap(1)}, ' ') => "5 -1 4 2 2147483647 -4 -2147483648 16777216"
        return {bit.tohex(255), bit.tohex(255, -4), bit.tohex(255, -2^31)} => ["000000ff", "00FF", "000000FF"]
        return redis.sha1hex('') => "da39a3ee5e6b4b0d3255bfef95601890afd80709"
        math.randomseed(10) return {tostring(math.random()), math.random(100), math.random(5, 10)} => ["0.87885112309775", (integer) 80, (integer) 7]
        "#,
    );
}

#[test]
fn the_server_table_names_both_versions() {
    check_scripts(
        &mut Cli::new(),
        r#"
        return {redis.REDIS_VERSION, redis.REDIS_VERSION_NUM} => ["8.8.0", (integer) 526336]
        return {server.SERVER_NAME, server.VALKEY_VERSION, server.VALKEY_VERSION_NUM} => ["shardwell", "9.1.0", (integer) 590080]
        "#,
    );
}
