#include "core/saved.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>
#include <caffe2/serialize/inline_container.h>

#include <bit>
#include <cstring>
#include <map>
#include <stdexcept>

namespace vitbench {
namespace {

// From "torch.FloatStorage" or "torch.uint16". A storage with no type holds bytes.
at::ScalarType dtype_named(const std::string& name) {
  for (int index = 0; index < static_cast<int>(at::ScalarType::Undefined); ++index) {
    const auto dtype = static_cast<at::ScalarType>(index);
    if (name == c10::str("torch.", dtype, "Storage") ||
        name == c10::str("torch.", c10::getDtypeNames(dtype).first))
      return dtype;
  }
  return at::kByte;
}

std::vector<std::int64_t> integers(const c10::IValue& tuple) {
  std::vector<std::int64_t> values;
  for (const auto& item : tuple.toTupleRef().elements()) values.push_back(item.toInt());
  return values;
}

// The archive holds a pickle of protocol 2, and a record of bytes for each storage. Python's `pickletools`
// describes the opcodes. A function or a class stands on the stack as its name.
class Unpickler {
 public:
  explicit Unpickler(const std::filesystem::path& file) : archive_(file.string()) {
    const auto [data, size] = archive_.getRecord("data.pkl");
    pickle_.assign(static_cast<const char*>(data.get()), size);
  }

  c10::IValue run() {
    for (;;) {
      // clang-format off
      switch (const auto opcode = read<std::uint8_t>()) {
        case 0x80: read<std::uint8_t>(); break;
        case 'N': stack_.emplace_back(); break;
        case 0x88: case 0x89: stack_.emplace_back(opcode == 0x88); break;
        case 'K': stack_.emplace_back(std::int64_t{read<std::uint8_t>()}); break;
        case 'M': stack_.emplace_back(std::int64_t{read<std::uint16_t>()}); break;
        case 'J': stack_.emplace_back(std::int64_t{read<std::int32_t>()}); break;
        case 0x8a: stack_.emplace_back(long_integer()); break;
        case 'G': stack_.emplace_back(std::bit_cast<double>(__builtin_bswap64(read<std::uint64_t>()))); break;
        case 'X': stack_.emplace_back(bytes(read<std::uint32_t>())); break;
        case 'c': stack_.emplace_back(global()); break;
        case '(': marks_.push_back(stack_.size()); break;
        case ')': push_tuple(0); break;
        case 0x85: case 0x86: case 0x87: push_tuple(opcode - 0x84); break;
        case 't': push_tuple(since_mark()); break;
        case ']': stack_.emplace_back(c10::impl::GenericList(c10::AnyType::get())); break;
        case 'a': case 'e': append(pop(opcode == 'a' ? 1 : since_mark())); break;
        case '}': stack_.push_back(empty_dict()); break;
        case 's': case 'u': insert(pop(opcode == 's' ? 2 : since_mark())); break;
        case 'q': memo_[read<std::uint8_t>()] = top(); break;
        case 'r': memo_[read<std::uint32_t>()] = top(); break;
        case 'h': stack_.push_back(memo_.at(read<std::uint8_t>())); break;
        case 'j': stack_.push_back(memo_.at(read<std::uint32_t>())); break;
        case 'Q': top() = storage(top().toTupleRef().elements().vec()); break;
        case 'R': stack_.push_back(call(pop(2))); break;
        case '.': return top();
        default: throw std::runtime_error(c10::str("it holds more than plain values: pickle opcode ", int{opcode}));
      }
      // clang-format on
    }
  }

 private:
  using Values = std::vector<c10::IValue>;

  std::string bytes(std::size_t count) {
    if (count > pickle_.size() - at_) throw std::runtime_error("its pickle is cut short");
    return pickle_.substr(std::exchange(at_, at_ + count), count);
  }

  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  std::int64_t long_integer() {
    const auto digits = bytes(read<std::uint8_t>());
    std::int64_t value = !digits.empty() && static_cast<signed char>(digits.back()) < 0 ? -1 : 0;
    if (digits.size() > sizeof value) throw std::runtime_error("it holds an integer of over 64 bits");
    std::memcpy(&value, digits.data(), digits.size());
    return value;
  }

  std::string global() {
    const auto line = [&] {
      const auto text = bytes(pickle_.find('\n', at_) - at_);
      bytes(1);
      return text;
    };
    const auto module = line();
    return module + "." + line();
  }

  c10::IValue& top() { return stack_.at(stack_.size() - 1); }

  std::size_t since_mark() {
    const auto count = stack_.size() - marks_.at(marks_.size() - 1);
    marks_.pop_back();
    return count;
  }

  Values pop(std::size_t count) {
    if (count > stack_.size()) throw std::runtime_error("its pickle is damaged");
    Values values(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  void push_tuple(std::size_t count) { stack_.emplace_back(c10::ivalue::Tuple::create(pop(count))); }

  void append(const Values& items) {
    for (const auto& item : items) top().toList().push_back(item);
  }

  void insert(const Values& pairs) {
    for (std::size_t i = 0; i < pairs.size(); i += 2) top().toGenericDict().insert(pairs[i], pairs.at(i + 1));
  }

  static c10::IValue empty_dict() { return c10::impl::GenericDict(c10::AnyType::get(), c10::AnyType::get()); }

  // From ("storage", its class, its record's name, its device, its length).
  at::Tensor storage(const Values& id) {
    auto& flat = storages_[id.at(2).toStringRef()];
    if (!flat.defined()) {
      flat = at::empty({id.at(4).toInt()}, dtype_named(id.at(1).toStringRef()));
      if (flat.numel()) archive_.getRecord("data/" + id.at(2).toStringRef(), flat.data_ptr(), flat.nbytes());
    }
    return flat;
  }

  static c10::IValue call(const Values& function_and_arguments) {
    const auto& name = function_and_arguments[0].toStringRef();
    const auto given = function_and_arguments[1].toTupleRef().elements().vec();
    if (name == "collections.OrderedDict") return empty_dict();
    if (name == "torch._utils._rebuild_parameter") return given.at(0);
    const bool has_dtype = name == "torch._utils._rebuild_tensor_v3";
    if (!has_dtype && name != "torch._utils._rebuild_tensor_v2")
      throw std::runtime_error("it holds more than plain values: " + name);
    const auto& flat = given.at(0).toTensor();
    return (has_dtype ? flat.view(dtype_named(given.at(6).toStringRef())) : flat)
        .as_strided(integers(given.at(2)), integers(given.at(3)), given.at(1).toInt());
  }

  caffe2::serialize::PyTorchStreamReader archive_;
  std::string pickle_;
  std::size_t at_ = 0;
  Values stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint32_t, c10::IValue> memo_;
  std::map<std::string, at::Tensor> storages_;
};

}  // namespace

c10::IValue read_saved(const std::filesystem::path& file) {
  try {
    return Unpickler(file).run();
  } catch (const std::exception& error) {
    throw std::runtime_error(file.string() + " cannot be read: " + error.what());
  }
}

}  // namespace vitbench
