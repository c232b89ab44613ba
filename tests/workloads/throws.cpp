// Ends in an uncaught C++ exception: throws memory|error|handled. With "handled" it catches one, then aborts.
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace shop {
struct Missing : std::runtime_error { using runtime_error::runtime_error; };

template <class T> struct Cart {
    std::vector<T> items;
    __attribute__((noinline)) void fill(const std::string &how)
    {
        if (how != "memory") throw Missing("SECRET");
        items.push_back(*static_cast<T *>(operator new(how.size() << 58)));
    }
};
}

int main(int, char **argv)
{
    std::ofstream(getenv("TRUTH")) << "{}";
    shop::Cart<int> cart;
    if (std::string(argv[1]) == "handled") {
        try { cart.fill("error"); } catch (const shop::Missing &) {}
        abort();
    }
    cart.fill(argv[1]);
    return cart.items.size();
}
