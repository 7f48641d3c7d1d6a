// iostreams synced|unsynced: copies `lines` to `copy` through fstreams, and the words of standard
// input to standard output.
#include <fstream>
#include <iostream>
#include <string>

int main(int, char **argv) {
    std::ios::sync_with_stdio(std::string(argv[1]) == "synced");
    std::ifstream lines("lines");
    std::ofstream copy("copy");
    std::string text;
    while (std::getline(lines, text)) copy << text << '\n';
    // Too large for the buffer, so it takes another way.
    copy << std::string(100000, 'x');
    while (std::cin >> text) std::cout << text << '\n';
    return !(lines.eof() && copy && std::cout);
}
