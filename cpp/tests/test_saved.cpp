#include <ATen/core/Tensor.h>

#include "core/saved.h"
#include "tests/expect.h"

// write_saved.py makes the files.
int main() {
  const auto saved = vitbench::read_saved("plain.pt").toGenericDict();
  const auto numbers = saved.at("numbers").toList();
  const std::vector<std::int64_t> wanted = {
      0, 255, 65535, -1, std::int64_t{1} << 40, -(std::int64_t{1} << 40)};
  for (std::size_t i = 0; i < wanted.size(); ++i) EXPECT(numbers.get(i).toInt() == wanted[i]);
  const auto others = saved.at("others").toTupleRef().elements().vec();
  EXPECT(others.at(0).toDouble() == -0.25 && others.at(1).toBool() && others.at(2).isNone());
  EXPECT(others.at(3).toStringRef() == "é");

  const auto view = saved.at("view").toTensor();
  EXPECT(view.strides().vec() == std::vector<std::int64_t>({1, 4}) && view[0][1].item<float>() == 5);
  const auto typed = saved.at("typed").toGenericDict();
  EXPECT(typed.size() == 9);
  for (const auto& entry : typed) {
    const auto& tensor = entry.value().toTensor();
    EXPECT(c10::getDtypeNames(tensor.scalar_type()).first == entry.key().toStringRef());
    EXPECT(tensor.to(at::kDouble).sum().item<double>() == 3);
  }
  EXPECT(saved.at("empty").toTensor().numel() == 0 && saved.at("many").toList().size() == 1500);

  bool refused = false;
  try {
    vitbench::read_saved("code.pt");
  } catch (const std::runtime_error& error) {
    refused = std::string(error.what()).find("more than plain values") != std::string::npos;
  }
  EXPECT(refused);
}
